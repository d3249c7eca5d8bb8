"""One history in which everything goes wrong, from one seed."""

import errno
import os
from collections import Counter

import fallow
from fallow.model.campaign import ClusterTerms
from fallow.runner.worklist import EPILOGUE
from fallow.store import journal
from fallow.store.lease import Superseded
from fallow.store.results import ResultsReader
from support.bench import Bench

CHANCES = {
    **dict.fromkeys(("preemption", "runner killed", "node down", "scancel", "requeue"), 0.02),
    **dict.fromkeys(("suspension", "runner stopped"), 0.01),
    **dict.fromkeys(("down", "limit", "full", "state full", "empty listing"), 0.03),
    **dict.fromkeys(("reply lost", "job forgotten", "duplicate job", "late receipt"), 0.1),
    **dict.fromkeys(("driver killed", "driver stopped", "request"), 0.02),
    "normal jobs": 0.2,
    "no history": 0.4,
}


class Killed(BaseException):
    pass


class History:
    def __init__(self, folder, seed):
        self.bench = Bench(folder, self.behaviour, seed)
        self.world, self.random = self.bench.world, self.bench.world.random
        self.world.max_time_s = self.random.choice([120.0, 3600.0])
        self.uses_ticks = self.random.random() < 0.2
        self.is_nested = False
        self.terms = {}
        for name in "ab"[: self.random.randint(1, 2)]:
            count = self.random.randint(1, 25)
            hints = self.random.choice([None, [self.random.uniform(1, 9) for _ in range(count)]])
            self.terms[name] = {
                "slots": self.random.choice([None, None, 3, 6]),
                "cores": self.random.choice([1, 1, 2]),
                "retries": self.random.randint(0, 1),
                "priority": self.random.randint(0, 1),
                "by_cluster": self.random.choice([{}, {}, {"big": ClusterTerms(has_epilogue=True)}]),
            }
            self.bench.submit(name, count, hints, **self.terms[name])
        self.world.chances = {fault: chance for fault, chance in CHANCES.items() if self.random.random() < 0.6}
        self.world.at_any_point = self.at_any_point

    def behaviour(self, order, node):
        return (1, 1, 4, 30)[order.task % 4], "failed" if order.task and order.task % 11 == 0 else "done"

    def at_any_point(self):
        if self.world.happens("driver killed"):
            raise Killed
        if not self.is_nested and self.world.happens("driver stopped"):
            # Another driver takes over and works for a while. Then this one goes on from where it stood.
            self.is_nested, self.bench.driver = True, None
            for _ in range(self.random.randint(1, 8)):
                self.step()
            self.is_nested = False

    def write_at(self, descriptor, data, offset):
        # Records hold real times and so vary in length. Unlike `randrange`, `random` draws alike for any length.
        try:
            self.at_any_point()
        except Killed:
            os.pwrite(descriptor, data[: round(self.random.random() * len(data))], offset)
            raise
        if self.world.is_in("state full") and offset + len(data) > os.fstat(descriptor).st_size:
            os.pwrite(descriptor, data[: int(self.random.random() * len(data))], offset)
            raise OSError(errno.ENOSPC, "No space left on device")
        os.pwrite(descriptor, data, offset)

    def step(self):
        bench, world = self.bench, self.world
        driver = bench.driver
        try:
            if self.uses_ticks:
                for _ in range(4):
                    world.advance(5)
                has_work = bench.tick()
                # What a killed driver had begun goes on without it.
                world.finish_background()
                return has_work
            if driver is None:
                driver = bench.new_driver()
                bench.driver = driver if driver._lease.epoch == bench.epoch else bench.driver
            world.advance(self.random.choice([1, 3, 12]))
            driver.step(is_rung=True)
            world.finish_background()
            return driver.has_work
        except (Killed, Superseded, OSError):
            if bench.driver is driver:
                bench.driver = None
            return True

    def play(self):
        for _ in range(self.random.randint(5, 40)):
            self.step()
            if self.world.happens("request"):
                self.ask(
                    self.random.choice(["pause", "stop", "cancel", "resume"]), self.random.choice(list(self.terms))
                )
        self.world.chances, self.world.spells = {}, {}
        self.world.busy_cores = dict.fromkeys(self.world.nodes, 0)
        for name in self.terms:
            self.ask("resume", name)
        self.step()
        for _ in range(600):
            if not self.step() and not self.world.background:
                break
        else:
            raise AssertionError(f"it never ends: {fallow.statuses()}")
        # A driver that was stopped may have submitted one last job, which finds no orders and leaves.
        for _ in range(40):
            self.world.advance(15)

    def ask(self, action, name):
        faults = self.world.chances, self.world.spells
        self.world.chances, self.world.spells = {}, {}
        self.bench.ask(action, name)
        self.world.chances, self.world.spells = faults

    def check(self):
        world = self.world
        assert not world.live_jobs() and not world.running
        entries = journal.load(self.bench.home).entries
        for name, terms in self.terms.items():
            spec = self.bench.specs[name]
            reader = ResultsReader(self.bench.home.campaigns / name, journal.results_of(entries, spec.id).segments)
            outcomes = Counter((attempt["task"], attempt["outcome"]) for _, attempt in reader.records_from())
            reader.close()
            starts = Counter(task for _, campaign, task, _ in world.log if campaign == name)
            tasks = list(fallow.tasks(name))
            assert len(tasks) == spec.total and not reader.damaged_bytes
            for task in tasks:
                is_bad = task.id % 11 == 0
                assert task.state == ("failed" if is_bad else "done"), task
                assert outcomes[task.id, "done"] == (0 if is_bad else 1), task
                assert outcomes[task.id, "failed"] >= (terms["retries"] + 1 if is_bad else 0), task
                assert task.attempts == starts[task.id], task
            assert outcomes[EPILOGUE, "done"] == len(terms["by_cluster"])
            is_epilogue = [task == EPILOGUE for _, campaign, task, _ in world.log if campaign == name]
            assert is_epilogue == sorted(is_epilogue)
            status = fallow.status(name)
            failed = spec.total // 11
            assert status.tasks == fallow.TaskCounts(total=spec.total, done=spec.total - failed, failed=failed)
            assert status.preemptions == sum(
                count for (_, outcome), count in outcomes.items() if outcome == "preempted"
            )
            assert not [notice for notice in status.notices if "sound results" in notice]
            assert world.most_running[name] <= (terms["slots"] or 12)
        if not world.happened["driver stopped"]:
            assert not [folder for folder in world.files.folders if "/bundles/" in folder]
