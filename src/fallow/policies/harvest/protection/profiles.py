"""What a campaign's ended tasks say about the next ones."""

from dataclasses import dataclass, field
from statistics import fmean

from fallow.model.file_server import FileServerView

_REMEMBERED_TASKS = 24
_SHORTEST_S = 1e-3


@dataclass
class Profile:
    """Means over the last few tasks that ran to their end."""

    count: int = 0
    read_bytes: float = 0.0
    written_bytes: float = 0.0
    runs_s: list[float] = field(default_factory=list)

    @property
    def size_bytes(self) -> float:
        return self.read_bytes + self.written_bytes

    @property
    def run_s(self) -> float:
        return fmean(self.runs_s)


def learn(profiles: dict[str, Profile], server: FileServerView) -> None:
    """Take in the tasks that have ended, and forget the campaigns that have."""
    for task in server.ended:
        if task.is_whole:
            profile = profiles.setdefault(task.campaign, Profile())
            profile.count += 1
            weight = 1 / min(profile.count, _REMEMBERED_TASKS)
            profile.read_bytes += weight * (task.io.read_bytes - profile.read_bytes)
            profile.written_bytes += weight * (task.io.written_bytes - profile.written_bytes)
            profile.runs_s = [*profile.runs_s[1 - _REMEMBERED_TASKS :], max(task.run_s, _SHORTEST_S)]
    for name in profiles.keys() - server.campaigns.keys():
        del profiles[name]
