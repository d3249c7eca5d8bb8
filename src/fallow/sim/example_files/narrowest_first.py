from fallow.scheduling import Decision, Observation, Room, Scheduler


class NarrowestFirst(Scheduler):
    """Start narrow jobs first, until one has waited too long: then nothing may pass it."""

    def __init__(self, patience_s: float = 3600) -> None:
        self.patience_s = patience_s

    def step(self, seen: Observation) -> Decision:
        room = Room(seen)
        overdue = [job for job in seen.waiting if seen.now_s - job.submit_s >= self.patience_s]
        for job in overdue + sorted(seen.waiting[len(overdue) :], key=lambda job: job.cores):
            if not room.take(job):
                break
        return Decision(start=room.starts)
