"""The operator's stop switch, as a node reads it when no driver is there to pass it on."""

import re

from .processes import read_text

DEFAULT_SITE_FILE = "/etc/fallow/site.toml"
_STOP_IS_SET = re.compile(r"""^[^#\n]*\bstop["']?\s*=\s*(?:true|"{3}|'{3}|"[^"]|'[^'])""", re.MULTILINE)


def is_stopped(site_file: str) -> bool:
    """Whether the site's file sets `stop`. An old Python has no TOML reader; the driver reads the file in full."""
    # Without its zero bytes, UTF-16 reads as ASCII.
    return bool(site_file and _STOP_IS_SET.search(read_text(site_file).replace("\0", "")))
