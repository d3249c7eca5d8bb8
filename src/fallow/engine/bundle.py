"""One bundle: the grants that it holds, and what its runner is told."""

from fallow.engine.campaign import Campaign
from fallow.engine.state import BundleState, Changes, Grant, GrantPage
from fallow.model.harvest import BundleView
from fallow.runner.worklist import END_MARGIN_S, EVERY

# More cautious than the runner, or the two would pass a task to and fro.
TIME_MARGIN_S = END_MARGIN_S + 2.0
_PAGE_SIZE = 32


class Bundle:
    def __init__(self, state: BundleState, changes: Changes) -> None:
        self.state = state
        self.tag = state.name
        self.key = f"bundle/{state.name}"
        self.grants: dict[int, Grant] = {}  # by serial number, in order
        self._changes = changes
        self._changed_pages: set[int] = set()
        # Sums over the grants. Counts are by campaign, and for all together.
        self.cores = self.memory_bytes = self.gpus = self.running = 0
        self.queued_core_s = 0.0
        self.counts: dict[str, int] = {EVERY: 0}
        self._widths: dict[str, int] = {}

    def touch(self) -> None:
        self._changes[self.key] = self.state

    def touch_grant(self, serial: int) -> None:
        self._changed_pages.add(serial // _PAGE_SIZE)

    def note_changed_pages(self) -> None:
        while self._changed_pages:
            first = self._changed_pages.pop() * _PAGE_SIZE
            grants = {
                serial: self.grants[serial] for serial in range(first, first + _PAGE_SIZE) if serial in self.grants
            }
            self._changes[f"grants/{self.tag}/{first}"] = GrantPage(self.tag, grants) if grants else None

    @property
    def place(self) -> str:
        """Its node, told apart from nodes of the same name on other clusters."""
        return f"{self.state.cluster}/{self.state.node or self.state.request.node}"

    @property
    def is_leaving(self) -> bool:
        state = self.state
        return state.is_draining or state.has_left or state.fate is not None or state.gone_s is not None

    @property
    def usable_cores(self) -> int:
        room_cores = self.state.room_cores
        return self.state.request.cores if room_cores is None else room_cores

    @property
    def spare_cores(self) -> int:
        """Cores that no grant will use now. Grants that wait behind their campaign's cap take none."""
        state = self.state
        spare = (state.request.cores if state.room_cores is None else state.room_cores) - self.cores
        if not self.cores:
            # However little room a workstation has, one task runs.
            return max(spare, 1)
        if state.limits:
            for key, limit in state.limits.items():
                spare += max(0, self.counts.get(key, 0) - limit) * self._widths.get(key, 0)
        return spare

    @property
    def tasks_allowed(self) -> int | None:
        most = self.state.request.most_tasks
        return None if most is None else most - self.state.tasks_granted

    @property
    def has_surplus(self) -> bool:
        """Whether it holds grants that have to wait for its running ones."""
        request = self.state.request
        return self.counts[EVERY] > self.running > 0 and (
            self.cores > self.usable_cores
            or self.gpus > request.gpus
            or self.memory_bytes > request.memory_bytes > 0
            or any(self.counts.get(key, 0) > limit for key, limit in self.state.limits.items())
        )

    def left_s(self, now_s: float) -> float | None:
        state = self.state
        if state.ends_s is not None:
            return state.ends_s - now_s
        return None if state.has_greeted else state.request.min_time_s or state.request.time_s

    def slots_held(self, key: str) -> int:
        """The most that can be running here under this key, whatever receipts are still on their way."""
        count = self.counts.get(key, 0)
        return min(count, self.state.limits.get(key, self.state.request.cores))

    def tally(self, grant: Grant, campaign: Campaign, sign: int) -> None:
        self.cores += sign * grant.cores
        self._widths[grant.campaign] = grant.cores
        self.gpus += sign * grant.gpus
        self.memory_bytes += sign * grant.memory_bytes
        self.counts[EVERY] += sign
        self.counts[grant.campaign] = self.counts.get(grant.campaign, 0) + sign
        core_s = sign * grant.cores * grant.expected_s
        campaign.granted += sign
        campaign.granted_core_s += core_s
        if grant.started_s is None:
            self.queued_core_s += core_s
        else:
            self.running += sign
            campaign.running += sign

    def add(self, grant: Grant, campaign: Campaign) -> None:
        state = self.state
        state.last_serial += 1
        state.tasks_granted += 1
        self.grants[state.last_serial] = grant
        self.touch_grant(state.last_serial)
        self.tally(grant, campaign, 1)

    def grant_once_held(self, serial: int) -> Grant | None:
        """Even if it has been written off."""
        return self.grants.get(serial) or self.state.written_off.get(serial)

    def recall(self, key: str = EVERY) -> None:
        """Ask for the grants that have not started. They stay this bundle's until the runner gives them back."""
        if self.counts.get(key) and self.state.recall.get(key, 0) < self.state.last_serial:
            self.state.recall[key] = self.state.last_serial
            self.touch()

    def stop(self, campaign_id: str) -> None:
        self.recall(campaign_id)
        if self.counts.get(campaign_id) and self.state.stop.get(campaign_id, 0) < self.state.last_serial:
            self.state.stop[campaign_id] = self.state.last_serial
            self.touch()

    def kill(self, campaign_id: str, task: int) -> None:
        for serial, grant in self.grants.items():
            if (grant.campaign, grant.task) == (campaign_id, task) and grant.started_s is not None:
                self.state.kill = (*filter(self.grants.__contains__, self.state.kill), serial)
                self.touch()

    def drain(self) -> None:
        state = self.state
        if not state.is_draining:
            state.is_draining = True
            state.must_cancel = state.must_cancel or not (state.is_running or state.has_greeted)
            self.touch()

    def cancel(self) -> None:
        if not self.state.must_cancel:
            self.state.is_draining = self.state.must_cancel = True
            self.touch()

    def view(self, now_s: float) -> BundleView:
        state, is_leaving = self.state, self.is_leaving
        is_full = is_leaving or (self.cores >= state.request.cores and not state.limits) or self.tasks_allowed == 0
        return BundleView(
            self.tag,
            state.request,
            state.is_running,
            now_s - state.created_s,
            state.node,
            0 if is_full else max(0, self.spare_cores),
            self.left_s(now_s),
            is_leaving,
        )
