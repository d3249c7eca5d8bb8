"""A play leaves none of its jobs behind, and touches no others, on a scheduler that loses requests and answers."""

from types import SimpleNamespace

import pytest

from fallow import FallowError
from fallow.clusters.exchange import LocalExchange
from fallow.live import player
from fallow.model.cluster import JobState, Submission, TaggedJob
from fallow.model.validation import PlannedJob

OTHER = TaggedJob("fallow-00000000-v1", "7", JobState.RUNNING)


class Unreliable:
    exchange, settings = LocalExchange(), SimpleNamespace(ssh="")

    def __init__(self, polls_until_listed, lost_cancels):
        self.jobs, self.hidden, self.lost_cancels = [OTHER], 0, lost_cancels
        self._polls_until_listed = polls_until_listed

    def start_normal(self, launch):
        self.jobs.append(TaggedJob(launch.tag, "8", JobState.RUNNING))
        self.hidden = self._polls_until_listed
        return Submission(launch.tag, error="sbatch gave no answer")

    def poll(self, known):
        self.hidden -= 1
        return SimpleNamespace(jobs=self.jobs[:1] if self.hidden >= 0 else self.jobs)

    def cancel(self, jobs):
        self.lost_cancels -= bool(jobs)
        if self.lost_cancels < 0:
            self.jobs = [job for job in self.jobs if job not in jobs]


@pytest.mark.parametrize(("polls_until_listed", "lost_cancels"), [(0, 0), (2, 0), (0, 2)])
def test_a_failed_play_cancels_its_own_jobs(tmp_path, monkeypatch, polls_until_listed, lost_cancels):
    monkeypatch.setattr(player.time, "sleep", lambda _: None)
    scheduler, folder = Unreliable(polls_until_listed, lost_cancels), tmp_path / "shared"
    venue = player.Venue(scheduler, ["a"], str(folder), poll_s=15, settle_s=0)
    one = player.Player(venue, [PlannedJob(0, 1, 100, 200)], ".", lambda: False)
    one.prepare()

    with pytest.raises(FallowError, match="a submission failed"):
        one.play(patience_s=300)
    one.clear()

    assert scheduler.jobs == [OTHER] and not list(folder.iterdir())
