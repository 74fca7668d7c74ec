"""Work that threads do ahead of whoever takes the results."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")


def prefetched(make: Callable[[A], T], items: Iterable[A], workers: int) -> Iterator[T]:
    """`map(make, items)`, with at most `workers` results made ahead."""
    if workers == 0:
        yield from map(make, items)
        return
    with ThreadPoolExecutor(workers, "prefetch") as threads:
        ahead: collections.deque[Future[T]] = collections.deque()
        for item in items:
            ahead.append(threads.submit(make, item))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
