"""How long to wait before trying again."""

import random

_LONGEST_SECONDS = 300


def backoff_seconds(setbacks: int) -> float:
    """Nothing after the first setback in a row; then 2, 4, 8 s and so on."""
    return 0 if setbacks < 2 else min(1 << min(setbacks - 1, 16), _LONGEST_SECONDS)


def jittered_seconds(setbacks: int, job_uid: str) -> float:
    """About 8, 16, 32 s and so on. It differs between jobs, so that two do not keep meeting."""
    return backoff_seconds(setbacks + 3) * random.Random(f"{job_uid}/{setbacks}").uniform(0.5, 1.5)
