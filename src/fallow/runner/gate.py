"""Orders of a workflow that wait for others in the same bundle to succeed. No I/O and no clock."""

from typing import Dict, Generic, Iterable, List, Set, Tuple, TypeVar

_Order = TypeVar("_Order")


class Gate(Generic[_Order]):
    def __init__(self) -> None:
        self.held: Dict[int, Tuple[_Order, Set[int]]] = {}  # by serial number, with those that it waits for
        self._followers: Dict[int, List[int]] = {}  # for each order that has not ended
        self._succeeded: Set[int] = set()

    def may_succeed(self, serials: Iterable[int]) -> bool:
        return all(serial in self._succeeded or serial in self._followers for serial in serials)

    def hold(self, serial: int, order: _Order, after: Iterable[int]) -> bool:
        """Take note of an order whose leaders `may_succeed`. False if it has none left to wait for."""
        self._followers[serial] = []
        missing = set(after) - self._succeeded
        for leader in missing:
            self._followers[leader].append(serial)
        if missing:
            self.held[serial] = order, missing
        return bool(missing)

    def succeeded(self, serial: int) -> List[_Order]:
        """Returns the orders that this frees."""
        if serial not in self._followers:
            return []
        self._succeeded.add(serial)
        followers = [it for it in self._followers.pop(serial) if it in self.held]
        for follower in followers:
            self.held[follower][1].remove(serial)
        return [self.held.pop(follower)[0] for follower in followers if not self.held[follower][1]]

    def give_up(self, serial: int) -> List[int]:
        """It will not succeed here. Returns the held orders that so cannot start, and are held no more."""
        self.held.pop(serial, None)
        spoilt = [serial]
        for leader in spoilt:
            spoilt += [it for it in self._followers.pop(leader, ()) if self.held.pop(it, None)]
        return spoilt[1:]
