"""Everything that a user can say about a program with a deadline, and the checks on it."""

import math
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from fallow.live.deadline.order import ACTUATORS
from fallow.model.errors import InputError, placed_at, unknown_name
from fallow.model.moments import check_deadline_s, parse_moment
from fallow.model.units import parse_duration_s, parse_size_bytes

PathLike = str | os.PathLike[str]
_T = TypeVar("_T")
_SENSORS_WITH_SUBJECT = ("regex", "files", "lines", "bytes", "input")
_PLAIN_SENSORS = ("counter", "instructions", "cpu")


@dataclass(frozen=True, kw_only=True)
class DeadlineOptions:
    """The flags of `fallow deadline`, with `within` for `--in`. Durations are text with a unit."""

    within: str | None = None
    at: str | datetime | None = None
    margin: str | None = None  # a duration, or a share such as "5%"
    total: float | str | None = None
    size: float | str | None = None
    name: str | None = None
    progress_regex: str | None = None
    progress_files: PathLike | None = None
    progress_lines: PathLike | None = None
    progress_bytes: PathLike | None = None
    progress_input: PathLike | None = None
    progress_counter: bool = False
    progress_instructions: bool = False
    progress_cpu: bool = False
    terminal: bool = True
    actuator: str | None = None
    controller: str | None = None
    controller_parameters: Mapping[str, float | str] = field(default_factory=dict)
    reserve: float | None = None

    def deadline_s(self, age_s: float) -> float:
        """Counted from the launch, which was `age_s` ago."""
        if (self.within is None) == (self.at is None):
            cause = "there is no deadline" if self.at is None else "there are two deadlines"
            raise InputError(cause, "give either --in 2h or --at 06:00")
        if self.at is None:
            flag, deadline_s = "--in", _parsed("--in", parse_duration_s, self.within)
        else:
            launched, at = time.time() - age_s, self.at
            moment = at.timestamp() if isinstance(at, datetime) else _parsed("--at", parse_moment, at, launched)
            flag, deadline_s = "--at", moment - launched
        check_deadline_s(deadline_s, flag)
        return deadline_s

    def margin_s(self, deadline_s: float) -> float:
        text = str(self.margin or 0).strip()
        if share := re.fullmatch(r"(\d+\.?\d*) *%", text):
            margin_s = float(share[1]) / 100 * deadline_s
        else:
            margin_s = _parsed("--margin", parse_duration_s, text)
        if margin_s >= deadline_s:
            raise InputError("the margin leaves no time to run", "give one shorter than the deadline", path="--margin")
        return margin_s

    def sensor(self) -> tuple[str, str]:
        """Its kind, and its pattern or path."""
        given = [(kind, it) for kind in _SENSORS_WITH_SUBJECT if (it := getattr(self, f"progress_{kind}")) is not None]
        given += [(kind, "") for kind in _PLAIN_SENSORS if getattr(self, f"progress_{kind}")]
        if len(given) > 1:
            flags = " and ".join(f"--progress-{kind}" for kind, _ in given)
            raise InputError(f"{flags} are different sensors", "keep one")
        if given:
            return given[0][0], os.fspath(given[0][1])
        if self.total is not None:
            return "cpu" if re.search(r"[smhd:]", str(self.total)) else "counter", ""
        from fallow.live.deadline.instructions import can_count_instructions

        return "instructions" if can_count_instructions() else "cpu", ""

    def milestone(self, sensor: str) -> float | None:
        if self.total is None:
            return None
        if sensor == "cpu":
            return _positive("--total", _parsed("--total", parse_duration_s, self.total))
        return _amount("--total", self.total, may_be_size=sensor in ("bytes", "input"))

    def problem_size(self) -> float | None:
        if self.size is None:
            return None
        if not self.name:
            raise InputError("runs of different sizes need a name in common", "add --name NAME", path="--size")
        return _amount("--size", self.size, may_be_size=True)

    def check_tuning(self) -> None:
        if self.actuator is not None and self.actuator not in ACTUATORS:
            raise unknown_name("actuator", self.actuator, ACTUATORS).at("--actuator")
        if self.reserve is not None and not 0 <= self.reserve <= 100:
            raise InputError(f"{self.reserve!r} is out of range", "give a number from 0 to 100", path="--reserve")


def _parsed(flag: str, parse: Callable[..., _T], value: object, *more: Any) -> _T:
    with placed_at(flag):
        return parse(str(value), *more)


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e24:
        raise InputError(f"{text!r} is not a number", "write it like 1000, 2.5 or 3e9")
    return number


def _positive(flag: str, number: float) -> float:
    if number <= 0:
        raise InputError(f"{number:g} is not above zero", "give a positive amount", path=flag)
    return number


def _amount(flag: str, value: float | str, *, may_be_size: bool) -> float:
    is_size = may_be_size and str(value).strip()[-1:].isalpha()
    return _positive(flag, float(_parsed(flag, parse_size_bytes, value)) if is_size else _parsed(flag, _number, value))


def check_command(command: Sequence[str], folder: str, environment: Mapping[str, str]) -> None:
    if not command:
        raise InputError("there is no command", "put it last, as in: fallow deadline --in 2h ... -- ./program")
    if not os.path.isdir(folder):
        raise InputError("no such folder", "check the path", path=folder)
    if any("\0" in word for word in command):
        raise InputError("the command holds a null character", "remove it")
    program = command[0]
    if "/" not in program and not shutil.which(program, path=environment.get("PATH", os.defpath)):
        if os.path.isfile(os.path.join(folder, program)):
            raise InputError("no such command", f"write ./{program}", path=program)
        is_line = re.search(r"[\s|;]", program)
        raise InputError("no such command", "for a shell command, use sh -c '...'" if is_line else "", path=program)


def check_sensor(kind: str, subject: str, folder: str, stdin: int) -> None:
    flag = f"--progress-{kind}"
    if kind in _SENSORS_WITH_SUBJECT and not subject:
        raise InputError("this is empty", "give a pattern" if kind == "regex" else "give a path", path=flag)
    if kind == "regex":
        try:
            re.compile(subject)
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(
                f"{subject!r} is not a pattern ({error})", r"write it like 'done (\d+)'", path=flag
            ) from None
    elif kind == "input":
        path = os.path.join(folder, subject)
        if not (stat.S_ISREG(os.fstat(stdin).st_mode) if subject == "-" else os.path.isfile(path)):
            what = "standard input" if subject == "-" else repr(subject)
            raise InputError(f"{what} is not a regular file", "give the file that the program reads", path=flag)
    elif kind in ("lines", "bytes") and os.path.isdir(os.path.join(folder, subject)):
        raise InputError(f"{subject!r} is a folder", "give a file, or use --progress-files", path=flag)
    elif kind == "instructions":
        from fallow.live.deadline.instructions import can_count_instructions

        if not can_count_instructions():
            remedy = "use --progress-cpu, or another sensor"
            raise InputError("this machine does not let you count instructions", remedy, path=flag)
