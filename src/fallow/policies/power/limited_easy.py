"""EASY backfilling on a part of the cluster, for the policies that ration cores."""

from fallow.model.jobs import Job
from fallow.model.limits import MAX_CORES
from fallow.policies.scheduling.easy import Easy, time_until
from fallow.policies.scheduling.observation import NO_CHANGE, Decision, Observation


class LimitedEasy(Easy):
    """Jobs hold at most `usable_cores` in all. A wider one starts when it is first in the queue and nothing runs."""

    usable_cores = MAX_CORES

    def step(self, seen: Observation) -> Decision:
        self._follow_running(seen)
        now_s, free, usable = seen.now_s, seen.free_cores, self.usable_cores
        room = usable - self._due.cores
        starts: list[Job] = []
        for head in seen.waiting:
            lacking = max(min(head.cores, usable) - room, head.cores - free)
            if lacking > 0:
                break
            free, room = free - head.cores, room - head.cores
            starts.append(head)
            self._note_start(head, now_s)
        else:
            return Decision(starts)
        for job in seen.submitted:
            if job.rank >= head.rank:
                self._backlog.add(job)
        if (room := min(room, free)) > 0:
            shadow_s, spare = self._due.when(lacking)
            starts += self._passing(now_s, room, time_until(shadow_s, now_s), spare if spare >= 0 else room)
        return Decision(starts) if starts else NO_CHANGE
