"""SimGrid's quantities, such as `2.5Gf`, `125MBps`, `1Gibps` and `50us`."""

import re

from fallow.model.errors import InputError

NUMBER = r"(?:\d{1,30}+(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d{1,2})?"
_DECIMAL = {"": 1.0} | {prefix: 1000.0**power for power, prefix in enumerate("kMGTPEZY", start=1)}
_BINARY = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPEZY", start=1)}
_WORDS = {
    word: 1000.0**n for n, word in enumerate(("", "kilo", "mega", "giga", "tera", "peta", "exa", "zeta", "yotta"))
}
_SPEEDS = {prefix + unit: size for prefix, size in _DECIMAL.items() for unit in ("", "f", "flops")}
_SPEEDS |= {f"{word}flops": size for word, size in _WORDS.items()}
_BANDWIDTHS = {"": 1.0} | {
    prefix + unit: size * unit_bytes
    for prefix, size in (_DECIMAL | _BINARY | {"K": 1e3}).items()
    for unit, unit_bytes in (("Bps", 1), ("bps", 1 / 8))
}
_TIMES = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "": 1.0}
_TIMES |= {"ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}


def flops_per_s(text: str) -> float:
    return _quantity(text, _SPEEDS, "speed", "2.5Gf")


def bytes_per_s(text: str) -> float:
    if not (value := _quantity(text, _BANDWIDTHS, "bandwidth", "125MBps")):
        raise InputError("a link has no bandwidth", 'give a positive one, such as "125MBps"')
    return value


def latency_s(text: str) -> float:
    return _quantity(text, _TIMES, "latency", "50us")


def _quantity(text: str, units: dict[str, float], what: str, example: str) -> float:
    match = re.fullmatch(rf"\s*({NUMBER})\s*+([A-Za-z]*)\s*", text)
    if not match or match[2] not in units:
        raise InputError(f"the {what} {text.strip()[:40]!r} is malformed", f'write it like "{example}"')
    return float(match[1]) * units[match[2]]
