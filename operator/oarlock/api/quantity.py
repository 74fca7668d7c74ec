"""Kubernetes quantities, as counts of bytes."""

import math
import re
from decimal import Decimal

_UNITS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", start=1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}


# Not the Kubernetes client's own parser: the trainer's image has `api` but not that package.
def parse_bytes(quantity: str) -> int:
    match = re.fullmatch(r"([0-9.]+(?:[eE][-+]?[0-9]+)?)([A-Za-z]*)", quantity)
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"not a quantity: {quantity!r}")
    return math.ceil(Decimal(match[1]) * _UNITS[match[2]])


def format_bytes(size: int) -> str:
    unit = next((unit for unit in ("Pi", "Ti", "Gi", "Mi", "Ki") if size and size % _UNITS[unit] == 0), "")
    return f"{size // _UNITS[unit]}{unit}"
