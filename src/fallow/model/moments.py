"""A time of day or a date, as people give a deadline."""

import re
from datetime import datetime, timedelta

from fallow.model.errors import InputError, placed_at
from fallow.model.units import parse_duration_s


def parse_moment(text: str, now: float) -> float:
    """Seconds since 1970 of the next `06:00`, or of `2027-03-01 06:00`, local unless it has an offset."""
    plain = text.strip()
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", plain):
            hour, minute, second = (int(part or 0) for part in clock.groups())
            today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
            return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
        if re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:", plain):
            return datetime.fromisoformat(plain).timestamp()
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{text!r} is not a time", 'write it like "06:00" or "2027-03-01 06:00"')


def parse_deadline(text: str, now: float) -> float:
    """Seconds since 1970, from a moment or a duration. `06:00` is a time of day, and `06:00:00` six hours."""
    if re.fullmatch(r"\d+:\d+|\d{4}-\d\d-.*", text.strip()):
        return parse_moment(text, now)
    return now + parse_duration_s(text)


def chosen_deadline(text: str, now: float) -> float | None:
    """What `--deadline` says, in seconds since 1970. `none` takes a deadline away."""
    if text.strip().lower() == "none":
        return None
    with placed_at("--deadline"):
        moment = parse_deadline(text, now)
    check_deadline_s(moment - now, "--deadline")
    return moment


def format_moment(moment: float, now: float) -> str:
    """Local time, with the date unless it is today's."""
    then = datetime.fromtimestamp(min(moment, now + 1e10))
    return then.strftime("%H:%M:%S" if then.date() == datetime.fromtimestamp(now).date() else "%Y-%m-%d %H:%M")


def check_deadline_s(left_s: float, flag: str) -> None:
    if left_s <= 0:
        raise InputError("the deadline has passed", "give a time that is still to come", path=flag)
    if left_s > 1e9:
        raise InputError("the deadline is over 30 years away", "give a nearer one", path=flag)
