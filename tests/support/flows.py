"""Workflows on the pretend cluster: its runners get disks, and every start is checked against the files."""

from collections import Counter

from fallow.model.campaign import CampaignSpec, FlowSpec, Recipe, Terms
from fallow.store import campaigns
from fallow.store.flows import StoredFlow, write_flow
from fallow.store.task_list import write_part
from support import world as pretend


def submit_flow(bench, name, recipes, scheduler=None, deadline=None, **terms):
    folder = bench.home.campaigns / name
    folder.mkdir()
    bench.specs[name] = CampaignSpec(
        id=f"id-{name}",
        name=name,
        revision=1,
        submitted=0,
        recipe=Recipe(command=None, columns=("command", "task"), folder="/"),
        terms=Terms(**{"clusters": ("big",), **terms}),
        parts=(write_part(folder, (((it.command, it.name), None) for it in recipes)),),
        flow=FlowSpec(file=write_flow(folder, StoredFlow(recipes, {})), scheduler=scheduler, deadline=deadline),
    )
    campaigns.write_spec(folder, bench.specs[name])
    bench.ask("resume", name)


class Disks:
    def __init__(self, world, recipes, patch):
        self.shared = set()
        self.happened = Counter()
        self.world, self.recipes = world, dict(enumerate(recipes, start=1))
        self.producers = {name: task for task, it in self.recipes.items() for name in it.outputs}
        numbers = {it.name: task for task, it in self.recipes.items()}
        self.parents = {
            task: {*map(numbers.get, it.after), *map(self.producers.get, it.inputs)}
            for task, it in self.recipes.items()
        }
        self.ever_done = set()
        self.runners = []
        disks, started = self, world.started

        class Runner(pretend.Runner):
            def __init__(self, world, job):
                self.disk, self.order = {}, None
                disks.runners.append(self)
                super().__init__(world, job)

            def end(self, serial, outcome):
                self.order = self.running[serial][0]
                super().end(serial, outcome)

            def post(self, receipt):
                if receipt["k"] == "end" and receipt["outcome"] == "done" and "task" in self.order.campaign:
                    disks.write(self, self.order, receipt)
                if receipt["k"] == "bye" and receipt["why"] == "finished":
                    disks.save(self)
                super().post(receipt)

        def checked_start(order, runner):
            if "task" in order.campaign:
                self.check_start(order, runner)
            return started(order, runner)

        patch.setattr(pretend, "Runner", Runner)
        world.started = checked_start

    def check_start(self, order, runner):
        recipe = self.recipes[order.task]
        assert self.parents[order.task] <= self.ever_done, f"{recipe.name} started before its parents ended"
        for name in recipe.inputs:
            is_here = name in runner.disk and name in recipe.movable
            assert is_here or name in self.shared, f"{recipe.name} started without {name}"
        assert order.campaign["cores"] == recipe.needs.cores <= runner.job.launch.request.cores
        elsewhere = {name for other in self.runners if other.is_alive for name in other.disk}
        if order.task in self.ever_done and not set(recipe.outputs) <= self.shared | elsewhere:
            self.world.succeeded.discard((order.campaign["name"], order.task))
            self.happened["made again"] += 1

    def write(self, runner, order, receipt):
        recipe, kept = self.recipes[order.task], dict(order.campaign["task"]["kept"])
        self.ever_done.add(order.task)
        for position, name in enumerate(recipe.outputs):
            if position in kept:
                assert name in recipe.movable
                runner.disk[name] = kept[position]
                self.happened["kept"] += 1
            else:
                self.shared.add(name)
        receipt["kept"] = list(kept)
        for name in runner.disk.keys() & set(recipe.inputs):
            runner.disk[name] -= 1
            if not runner.disk[name]:
                del runner.disk[name]

    def save(self, runner):
        for name in runner.disk:
            task = self.producers[name]
            self.shared.add(name)
            self.happened["saved on leaving"] += 1
            position = self.recipes[task].outputs.index(name)
            runner.post({"k": "shared", "campaign": "id-flow", "task": task, "position": position})
