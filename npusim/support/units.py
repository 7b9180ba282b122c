"""Times are seconds to users and integer nanoseconds inside; this converts and prints them."""

import re
from collections.abc import Mapping

from npusim.support.bad_input import BadInput, quoted, real_number

SECOND = 1_000_000_000
LONGEST_SECONDS = 1e9

_TIME_UNITS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_SIZE_UNITS = {"b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("b", "ib")
}
_QUANTITY = re.compile(r"([-+]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:e[-+]?\d{1,3})?) *+(\D*)")


def nanoseconds(what: str, seconds: object) -> int:
    return round(real_number(what, seconds, 0, LONGEST_SECONDS) * SECOND)


def parse_time(what: str, value: object) -> float:
    """Seconds, from a number of seconds or text such as "5ms"."""
    seconds = _quantity(what, value, _TIME_UNITS, '"5ms" (units: ns, us, ms, s, min, h)')
    return nanoseconds(what, seconds) / SECOND


def parse_size(what: str, value: object) -> int:
    """Bytes, from a number of bytes or text such as "64GB". Units are powers of 1,024."""
    size = _quantity(what, value, _SIZE_UNITS, '"64MB" (units: B, KB, MB, GB, TB)')
    return round(real_number(what, size, 1, 2**40))


def _quantity(what: str, value: object, units: Mapping[str, float], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = _QUANTITY.fullmatch(value.strip().casefold())
    if not match or (match[2] and match[2] not in units):
        raise BadInput(f"{what} must be a number or text like {example}, not {quoted(value)}")
    return float(match[1]) * units.get(match[2], 1)


def show_time(ns: int) -> str:
    for unit, size in (("s", SECOND), ("ms", 1_000_000), ("us", 1_000)):
        if ns >= size:
            return f"{ns / size:,.3f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{ns} ns"
