"""Sizes for messages."""

import math


def as_quantity(size_bytes: float) -> str:
    """Rounded up, as a user would write it."""
    return f"{math.ceil(size_bytes / 2**30)}Gi" if size_bytes > 9 * 2**30 else f"{math.ceil(size_bytes / 2**20)}Mi"
