"""Sizes as Kubernetes writes them."""

import math
import re

_POWERS = "KMGTP"


def quantity_bytes(quantity: str) -> int:
    match = re.fullmatch(r"([0-9.]+)([kKMGTP]?)(i?)", quantity)
    assert match, "the API's pattern admits nothing else"
    power = _POWERS.index(match[2].upper()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def as_quantity(size_bytes: float) -> str:
    """Rounded up, as a user would write it."""
    return f"{math.ceil(size_bytes / 2**30)}Gi" if size_bytes > 9 * 2**30 else f"{math.ceil(size_bytes / 2**20)}Mi"
