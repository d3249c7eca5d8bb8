"""Dates as spreadsheets and local customs spell them."""

from collections.abc import Iterable
from datetime import datetime

from fallow.model.errors import InputError

DATES = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
MOMENTS = (
    *(date + gap + clock for date in DATES for gap in (" ", "-", "T", ", ") for clock in _CLOCKS),
    *("%a %b %d %H:%M:%S %Y", "%a %d %b %Y %H:%M:%S", "%Y%m%d%H%M%S"),
)


def only_format(texts: Iterable[str], candidates: Iterable[str], remedy: str) -> str | None:
    """The `strftime` pattern that reads the texts, or None. Those that fit equally go where `remedy` has `{}`."""
    distinct = list(dict.fromkeys(texts))
    formats = [candidate for candidate in candidates if distinct and _reads(distinct[0], candidate)]
    for text in distinct:
        if len(formats) < 2:
            break
        # A value that no format reads is reported later, with its line.
        formats = [candidate for candidate in formats if _reads(text, candidate)] or formats
    for text in distinct if len(formats) > 1 else ():
        if len({datetime.strptime(text, candidate) for candidate in formats if _reads(text, candidate)}) > 1:
            choices = " or ".join(f'"{candidate}"' for candidate in formats)
            raise InputError(f"the date {text!r} could have the day or the month first", remedy.format(choices))
    return formats[0] if formats else None


def _reads(text: str, time_format: str) -> bool:
    try:
        datetime.strptime(text, time_format)
    except ValueError:
        return False
    return True
