"""A simulated campaign's tasks: how long each truly takes, and what became of the attempts at them."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from math import isnan, nan
from typing import Any

from fallow.formats.durations import read_durations
from fallow.formats.run_folder import AttemptRow
from fallow.formats.scenarios.sections import CampaignSection
from fallow.sim.generator import stream

OUTCOMES = DONE, KILLED, CHECKPOINTED, UNFINISHED = "done", "killed", "checkpointed", "unfinished"
# More than any simulation gets through.
_ENDLESS = 10**15
_SHORTEST_S = 1e-3


class Tasks:
    """Lengths are drawn in the tasks' order, so each task is as long under one controller as under another."""

    def __init__(self, section: CampaignSection, name: str, seed: int) -> None:
        self.name = name
        self.cores = section.cores
        self.checkpoints = section.checkpoint
        self.read_bytes, self.write_bytes = section.read_bytes or 0, section.write_bytes or 0
        self._section = section
        self._seed = seed
        self._random = stream(seed, f"durations of {name}")
        self._listed_s = read_durations(section.durations_file) if section.durations_file else []
        count = len(self._listed_s) if section.tasks is None else section.tasks
        self.is_endless = not isinstance(count, int)
        self.count = count if isinstance(count, int) else _ENDLESS
        self._left_s = array("d")
        self.done = self.kills = 0
        self.useful_core_s = self.wasted_core_s = self.unfinished_core_s = 0.0
        self.io_core_s = 0.0  # the part of those that was spent on reads and writes
        self.last_end_s: float | None = None

    def left_s(self, task: int) -> float:
        """The time that it still needs on a node of speed 1."""
        lengths_s = self._left_s
        while len(lengths_s) < task:
            lengths_s.append(self._draw_s(len(lengths_s)))
        return lengths_s[task - 1]

    def save(self, task: int, progress_s: float) -> None:
        self._left_s[task - 1] = max(0.0, self._left_s[task - 1] - progress_s)

    def hints(self) -> list[float] | None:
        """What `--size` would tell: a number that grows with each task's length, with a lognormal error."""
        error = self._section.size_error
        if error is None:
            return None
        random = stream(self._seed, f"sizes of {self.name}")
        return [self.left_s(task) * random.lognormvariate(0, error) for task in range(1, self.count + 1)]

    def _draw_s(self, index: int) -> float:
        section, random = self._section, self._random
        if section.duration_s is None:
            length_s = self._listed_s[index % len(self._listed_s)]
        else:
            length_s = section.duration_s.draw(random)
        if section.spread:
            length_s *= 1 + section.spread * (2 * random.random() - 1)
        if section.longest_s is not None and length_s > section.longest_s:
            return section.longest_s
        return max(length_s, section.shortest_s or _SHORTEST_S)


def totals(campaigns: Sequence[Tasks]) -> dict[str, Any]:
    def total(figure: Callable[[Tasks], float]) -> float:
        return sum(map(figure, campaigns))

    return {
        "useful_core_s": float(total(lambda it: it.useful_core_s)),
        "wasted_core_s": float(total(lambda it: it.wasted_core_s)),
        "unfinished_core_s": float(total(lambda it: it.unfinished_core_s)),
        "io_core_s": float(total(lambda it: it.io_core_s)),
        "tasks_done": total(lambda it: it.done),
        "kills": total(lambda it: it.kills),
        "last_task_end_s": max((it.last_end_s or 0.0 for it in campaigns), default=0.0),
    }


class AttemptLog:
    """Every attempt, packed: a month of short tasks makes millions."""

    def __init__(self, campaigns: Sequence[Tasks]) -> None:
        self._campaigns = campaigns
        self._numbers = {tasks: number for number, tasks in enumerate(campaigns)}
        self._cells = array("d")
        self._transfers_s = array("d")  # three times for each attempt that uses the file server

    def add(
        self, tasks: Tasks, task: int, start_s: float, end_s: float, outcome: str, transfers_s: Sequence[float | None]
    ) -> None:
        if transfers_s:
            self._transfers_s.extend(nan if time_s is None else time_s for time_s in transfers_s)
        self._cells.extend((self._numbers[tasks], task, start_s, end_s, OUTCOMES.index(outcome)))

    def __iter__(self) -> Iterator[AttemptRow]:
        """In the order of their ends."""
        transfers_s = zip(*[(None if isnan(it) else it for it in self._transfers_s)] * 3, strict=True)
        for number, task, start_s, end_s, outcome in zip(*[iter(self._cells)] * 5, strict=True):
            tasks = self._campaigns[int(number)]
            times_s = next(transfers_s) if tasks.read_bytes or tasks.write_bytes else ()
            yield AttemptRow(tasks.name, int(task), tasks.cores, start_s, end_s, OUTCOMES[int(outcome)], *times_s)
