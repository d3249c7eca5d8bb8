"""Days of driving on the pretend cluster, with all the routine trouble, and what that leaves on disk."""

import re
from collections import Counter

from fallow.live.service import driver_log
from support.bench import Bench, succeeds_in

STEP_S, DAY_S = 30.0, 86_400.0
CHANCES = {
    **dict.fromkeys(("preemption", "runner killed", "down", "limit", "driver killed"), 0.01),
    **dict.fromkeys(("reply lost", "normal jobs", "no history"), 0.05),
}


class LongDrive:
    """A campaign that never runs out of tasks, driven by one process after another, or from cron."""

    def __init__(self, folder, cron_s=None):
        self.bench = Bench(folder, succeeds_in(300), settings={"cycle": "30s"}, nodes=("n1", "n2"), chances=CHANCES)
        self.bench.submit("c", 100_000)
        self._cron_s = cron_s

    def run_for(self, length_s):
        bench, world = self.bench, self.bench.world
        end_s = world.now_s + length_s
        with driver_log(bench.home):
            while world.now_s < end_s:
                if self._cron_s is None:
                    bench.driver = None if world.happens("driver killed") else bench.driver
                    bench.step(STEP_S)
                    bench.step(0.0)
                else:
                    bench.tick()
                    for _ in range(round(self._cron_s / STEP_S)):
                        world.advance(STEP_S)
                world.jobs = [job for job in world.jobs if world.now_s < job.forgotten_s]

    def on_disk(self):
        """The numbers of files and of bytes, by kind of file."""
        counts, sizes = Counter(), Counter()
        paths = [path for path in self.bench.home.state.rglob("*") if path.is_file()]
        found = [(re.sub(r"\..*", "", path.name), path.stat().st_size) for path in paths]
        found += [("bundles", len(data)) for data in self.bench.world.files.data.values()]
        for kind, size_bytes in found:
            counts[kind] += 1
            sizes[kind] += size_bytes
        return counts, sizes
