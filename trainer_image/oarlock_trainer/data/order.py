"""Which sample comes at each position of the run. It takes no memory and no replay, whatever the set's size."""

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[np.int64]

_ROUNDS = 6


def sample_ids(first: int, count: int, set_size: int, seed: int | None) -> Ids:
    """The samples at `count` positions from `first` on. Each epoch holds each once. No seed keeps the files' order."""
    epochs, places = np.divmod(np.arange(first, first + count, dtype=np.uint64), np.uint64(set_size))
    if seed is None:
        return places.astype(np.int64)
    keys = _mix(_mix(np.full(count, seed, np.uint64)) + epochs)
    half_bits = np.uint64(max(1, ((set_size - 1).bit_length() + 1) // 2))
    # A Feistel network permutes the next power of 4. Applied until a value is back in range, it permutes the set.
    places = _feistel(places, keys, half_bits)
    while (outside := places >= set_size).any():
        places[outside] = _feistel(places[outside], keys[outside], half_bits)
    return places.astype(np.int64)


def _feistel(values: npt.NDArray[np.uint64], keys: npt.NDArray[np.uint64], bits: np.uint64) -> npt.NDArray[np.uint64]:
    mask = (np.uint64(1) << bits) - np.uint64(1)
    left, right = values >> bits, values & mask
    for number in range(_ROUNDS):
        left, right = right, left ^ (_mix(keys + (right << np.uint64(8)) + np.uint64(number)) & mask)
    return np.asarray((left << bits) | right, np.uint64)


def _mix(values: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    """SplitMix64. A saved data position depends on it, so it must never change."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
