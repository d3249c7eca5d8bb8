"""How parallel tasks share hosts and links: SimGrid's `ptask_L07` model."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf

# What is left of a resource counts as nothing below this, as in SimGrid, or below the rounding of its capacity.
_NOTHING = 1e-5
_ROUNDING = 1e-14


@dataclass(eq=False, slots=True)
class Resource:
    """A host's flops or a link's bytes, per second."""

    capacity: float
    is_fat_pipe: bool = False
    host: int | None = None
    # The tasks that advance on it, with their weights.
    users: dict["Task", float] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Task:
    """All its parts advance at one rate, in wholes per second. A weight is the whole's flops or bytes there."""

    weights: dict[Resource, float]
    max_rate: float = inf
    rate: float = 0.0


def share(tasks: Collection[Task], resources: Collection[Resource]) -> None:
    """Set the rates of `tasks`, which are all the users of `resources` and use no others.

    In each round a resource offers what it has left in equal parts to its unfrozen users, and each of those grows by
    the least that it is offered. The users of a spent resource freeze.
    """
    left = {resource: resource.capacity for resource in resources if len(resource.users) > 1}
    growing, increments = set(tasks), {}
    shared: dict[Task, list[tuple[Resource, float]]] = {task: [] for task in tasks}
    for resource in left:
        for task, weight in resource.users.items():
            shared[task].append((resource, weight))
    # A resource with one user only caps its rate, so the rounds can leave it out. Most are of that kind.
    caps = {}
    for task in tasks:
        alone = [resource.capacity / weight for resource, weight in task.weights.items() if resource not in left]
        task.rate, caps[task] = 0.0, min([task.max_rate, *alone])
    while growing:
        offers = {}
        for resource, amount in left.items():
            if count := len(growing.intersection(resource.users)):
                offers[resource] = amount if resource.is_fat_pipe else amount / count
        for task in list(growing):
            increment = min([offers[resource] / weight for resource, weight in shared[task]], default=inf)
            if increment >= caps[task] - task.rate:
                increment = caps[task] - task.rate
                growing.remove(task)
            elif increment <= task.rate * _ROUNDING:
                growing.remove(task)
            increments[task] = increment
            task.rate += increment
        left = {resource: left[resource] for resource in offers}
        for resource, offer in offers.items():
            # Frozen tasks are charged their last increment again. SimGrid does so, and finish times depend on it.
            charges = [weight * increments[task] for task, weight in resource.users.items()]
            left[resource] -= min(offer, *charges) if resource.is_fat_pipe else sum(charges)
            if left[resource] < max(min(_NOTHING, resource.capacity / 2), resource.capacity * _ROUNDING):
                growing.difference_update(resource.users)
