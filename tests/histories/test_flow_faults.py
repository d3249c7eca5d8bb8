"""Seeded histories of random workflows, on a pretend cluster whose nodes have disks of their own."""

import os
import shutil
from collections import Counter

import pytest

import fallow
from fallow.model.task_recipe import Needs, TaskRecipe
from fallow.policies.workflow.choice import SCHEDULERS
from fallow.runner import records
from support.bench import Bench
from support.flows import Disks, submit_flow
from support.history import CHANCES, History

HISTORIES = int(os.environ.get("FALLOW_TEST_FLOW_HISTORIES", "200"))
PER_TEST = 50


def random_recipes(random):
    recipes = []
    for number in range(random.randint(1, 24)):
        # Mostly from the last few, which makes chains that are worth keeping on a node.
        earlier = recipes[-random.choice([1, 1, 3, 24]) :]
        inputs = {
            random.choice(random.choice(earlier).outputs) for _ in range(random.choice([0, 1, 1, 2]) * bool(number))
        }
        outputs = tuple(f"{number}.{it}" for it in "ab"[: random.choice([1, 1, 2])])
        recipes.append(
            TaskRecipe(
                name=f"t{number}",
                step=f"s{number % 3}",
                command="work",
                script="work",
                arguments=tuple(sorted(inputs)),
                after=tuple(it.name for it in recipes if random.random() < 0.03),
                inputs=tuple(sorted(inputs)),
                outputs=outputs,
                movable=(*sorted(inputs), *outputs) if random.random() < 0.9 else (),
                needs=Needs(cores=random.choice([1, 1, 1, 2, 4]), memory_bytes=random.choice([0, 0, 0, 5 << 30])),
                output_bytes=10**10,
            )
        )
    return recipes


class FlowHistory(History):
    def __init__(self, folder, seed, patch):
        self.bench = Bench(folder, self.behaviour, seed)
        self.world, self.random = self.bench.world, self.bench.world.random
        self.uses_ticks, self.is_nested = self.random.random() < 0.15, False
        self.recipes = random_recipes(self.random)
        self.bad = {task for task in range(1, len(self.recipes) + 1) if self.random.random() < 0.05}
        self.disks = Disks(self.world, self.recipes, patch)
        self.terms = {"flow": {"slots": self.random.choice([None, None, 3]), "retries": self.random.randint(0, 1)}}
        submit_flow(self.bench, "flow", self.recipes, self.random.choice(SCHEDULERS), **self.terms["flow"])
        if self.random.random() < 0.3:
            self.terms["rival"] = {}
            self.bench.submit("rival", 20)
        self.world.chances = {fault: chance for fault, chance in CHANCES.items() if self.random.random() < 0.6}
        self.world.at_any_point = self.at_any_point

    def behaviour(self, order, node):
        is_bad = order.campaign["name"] == "flow" and order.task in self.bad
        return (0.1, 1, 4, 30)[order.task % 4], "failed" if is_bad else "done"

    def expected_states(self):
        states = {}
        for task, parents in self.disks.parents.items():
            is_barred = any(states[parent] != "done" for parent in parents)
            states[task] = "cancelled" if is_barred else "failed" if task in self.bad else "done"
        return states

    def check(self):
        assert not self.world.live_jobs() and not self.world.running
        states, status = self.expected_states(), fallow.status("flow")
        starts = Counter(task for _, name, task, _ in self.world.log if name == "flow")
        assert {it.id: (it.state, it.attempts) for it in fallow.tasks("flow")} == {
            task: (state, starts[task]) for task, state in states.items()
        }
        assert status.tasks == fallow.TaskCounts(total=len(states), **Counter(states.values()))
        assert not [notice for notice in status.notices if "sound results" in notice]
        assert self.world.most_running["flow"] <= (self.terms["flow"]["slots"] or 12)
        read = {name for recipe in self.recipes for name in recipe.inputs}
        results = {name for task, it in enumerate(self.recipes, 1) for name in it.outputs if states[task] == "done"}
        assert results - read <= self.disks.shared


@pytest.mark.parametrize("first_seed", range(0, HISTORIES, PER_TEST))
def test_every_task_finds_its_inputs_and_only_what_was_lost_is_redone(first_seed, home, monkeypatch):
    happened = Counter()
    for seed in range(first_seed, first_seed + PER_TEST):
        with monkeypatch.context() as patch:
            history = FlowHistory(home, seed, patch)
            patch.setattr(records, "write_at", history.write_at)
            try:
                history.play()
                history.check()
            except Exception as error:
                error.add_note(f"seed {seed}; faults: {+history.world.happened}")
                raise
        happened += history.disks.happened
        shutil.rmtree(home)
    assert happened.keys() == {"kept", "saved on leaving", "made again"}
