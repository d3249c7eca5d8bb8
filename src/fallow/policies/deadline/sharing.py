"""How deadline programs divide a machine that has too little for all that they want."""

from collections.abc import Sequence
from typing import NamedTuple


class Claim(NamedTuple):
    due_s: float  # on a clock that all share
    needed_cores: float | None  # the least that ends on time. None: no amount is known to
    wanted_cores: float


def divide(claims: Sequence[Claim], cores: float) -> list[float]:
    """Each claim's cores. Needs come first, then wishes, both by earliest deadline.

    Programs with no known need share what is left evenly: one that cannot be saved must not make others late.
    """
    given = [0.0] * len(claims)
    by_deadline = sorted(range(len(claims)), key=lambda index: claims[index].due_s)
    feasible = [index for index in by_deadline if claims[index].needed_cores is not None]
    needs = [(index, min(claims[index].needed_cores or 0.0, claims[index].wanted_cores)) for index in feasible]
    for index, amount in [*needs, *((index, claims[index].wanted_cores) for index in feasible)]:
        more = min(amount - given[index], cores)
        given[index] += more
        cores -= more
    others = sorted(set(by_deadline) - set(feasible), key=lambda index: claims[index].wanted_cores)
    for served, index in enumerate(others):
        given[index] = min(claims[index].wanted_cores, cores / (len(others) - served))
        cores -= given[index]
    return given
