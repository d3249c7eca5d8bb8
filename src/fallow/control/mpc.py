"""Constrained model-predictive control of a first-order plant."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from fallow.control.laws import Tracking
from fallow.control.plants import FirstOrder
from fallow.control.quadratic import Array, minimise_quadratic
from fallow.control.signals import (
    UNLIMITED,
    clamp,
    cycles_in,
    known,
    remember,
    require,
    require_count,
    require_finite,
    require_positive,
)


@dataclass(frozen=True, slots=True)
class Ceiling:
    """Keep an output at or under `most`: the controlled one, or another that the same input raises.

    `reading` is its present value. While that is missing, the input does not rise.
    """

    model: FirstOrder
    reading: float | None
    most: float

    def __post_init__(self) -> None:
        require(self.model.b > 0, "the gain b of a ceiling's model", self.model.b, "above 0")
        require_finite(ceiling=self.most)


@dataclass(slots=True)
class MPC(Tracking):
    """Plan `moves` inputs, the last one held, that minimise sum((y - reference)^2) + move_weight sum((b du)^2).

    The sum covers the `horizon_cycles` after the model's delay. Changes du count by their effect b du, so that
    `move_weight` has no unit: near 0 is dead-beat, and more is gentler. The first input is applied, and the plan is
    made anew at each step. There is no integrator: a `PlantTracker`'s offset removes the steady error.
    """

    horizon_cycles: int = 10
    moves: int = 3
    move_weight: float = 1.0
    largest_move: float | None = None  # Per cycle, in units of the input.

    output: float = 0.0
    in_flight: list[float] = field(default_factory=list)  # Outputs that a delay still holds back, newest first.

    def __post_init__(self) -> None:
        require_count(1, horizon_cycles=self.horizon_cycles, moves=self.moves)
        require(self.moves <= self.horizon_cycles, "moves", self.moves, f"at most the horizon, {self.horizon_cycles}")
        require(0 <= self.move_weight < UNLIMITED, "move_weight", self.move_weight, "a finite number, at least 0")
        if self.largest_move is not None:
            require_positive(largest_move=self.largest_move)

    def start(self, output: float) -> None:
        """Take over from `output` without a bump."""
        self.track(output)
        self.in_flight = []

    def step(
        self,
        model: FirstOrder,
        reference: float,
        reading: float | None,
        elapsed_s: float | None = None,
        *,
        low: float = -UNLIMITED,
        high: float = UNLIMITED,
        forecast: Sequence[float] = (),
        ceilings: Sequence[Ceiling] = (),
    ) -> float:
        """The output, within `low` and `high`. Without a reading it holds still.

        `forecast` is what known disturbances add to the model's offset in each coming cycle; the last value lasts.
        When constraints conflict, the limits come first, then `largest_move`; a ceiling that cannot be held is
        exceeded as little as possible.
        """
        depth = max([model.delay_cycles] + [ceiling.model.delay_cycles for ceiling in ceilings])
        self.in_flight = (self.in_flight + [self.output] * depth)[:depth]
        remember(self.in_flight, self.output, round(cycles_in(elapsed_s, model.period_s)))
        if any(known(ceiling.reading) is None for ceiling in ceilings):
            high = min(high, max(low, self.output))
        goal, reading = known(reference), known(reading)
        self.output = clamp(self.output, low, high)
        if goal is not None and reading is not None and low < high:
            errors = goal - self._coast(model, reading, forecast)
            self.output = clamp(self.output + self._first_move(model, errors, low, high, ceilings), low, high)
        return self.output

    def _first_move(
        self, model: FirstOrder, errors: Array, low: float, high: float, ceilings: Sequence[Ceiling]
    ) -> float:
        """The unknowns are the planned inputs less the present one."""
        effects = _effects(model.a, self.horizon_cycles, self.moves)
        changes, roughness, limit_rows = _fixed_matrices(self.moves)
        hessian = effects.T.dot(effects) + self.move_weight * roughness
        room_up, room_down = min(high - self.output, UNLIMITED), min(self.output - low, UNLIMITED)
        rows, most = [limit_rows], [room_up] * self.moves + [room_down] * self.moves
        if self.largest_move is not None:
            rows += [changes, -changes]
            most += [self.largest_move] * (2 * self.moves)
        lowest_plan = [-min(room_down, (move + 1) * (self.largest_move or UNLIMITED)) for move in range(self.moves)]
        for ceiling in ceilings:
            if (reading := known(ceiling.reading)) is not None:
                rises = _effects(ceiling.model.a, self.horizon_cycles, self.moves)
                headroom = (ceiling.most - self._coast(ceiling.model, reading)) / ceiling.model.b
                # No plan does better than the lowest at any cycle, so allowing that much keeps the problem feasible.
                rows.append(rises)
                most += np.maximum(headroom, rises.dot(lowest_plan)).tolist()
        plan = minimise_quadratic(hessian, errors.dot(effects) / model.b, np.concatenate(rows), np.array(most))
        if plan is None:
            # Only rounding gets here, when the ceilings leave next to no choice.
            return lowest_plan[0] if ceilings else 0.0
        return clamp(plan[0], lowest_plan[0], self.largest_move or UNLIMITED)

    def _coast(self, model: FirstOrder, output: float, forecast: Sequence[float] = ()) -> Array:
        """The outputs over the horizon if the input stays as it is."""
        inputs = self.in_flight[: model.delay_cycles][::-1] + [self.output] * self.horizon_cycles
        outputs = []
        disturbance = 0.0
        for cycle, acting in enumerate(inputs):
            if cycle < len(forecast) and (foreseen := known(forecast[cycle])) is not None:
                disturbance = foreseen
            output = model.a * output + model.b * acting + model.offset + disturbance
            outputs.append(output)
        return np.array(outputs[model.delay_cycles :])


@lru_cache(maxsize=8)
def _effects(a: float, horizon_cycles: int, moves: int) -> Array:
    """What each planned input adds to each coming output, for b = 1."""
    impulse = [0.0] * (moves - 1) + [a**age for age in range(horizon_cycles)]
    rows = []
    held = 0.0
    for cycle in range(horizon_cycles):
        held += impulse[cycle]
        rows.append([*impulse[cycle + moves - 1 : cycle : -1], held])
    return np.array(rows)


@lru_cache(maxsize=8)
def _fixed_matrices(moves: int) -> tuple[Array, Array, Array]:
    """For a plan: its changes, their sum of squares, and the rows of its upper and lower limits."""
    identity = np.eye(moves)
    changes = identity - np.eye(moves, k=-1)
    return changes, changes.T @ changes, np.concatenate([identity, -identity])
