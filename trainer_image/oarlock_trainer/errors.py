"""Failures that no restart can cure. Each class is named as the `reason` in the job's status."""

import contextlib
from collections.abc import Iterator


class Fatal(Exception):
    """Fails the job at once. The message is for its owner: say what is wrong, and what to do."""

    @property
    def reason(self) -> str:
        return type(self).__name__


class InvalidConfig(Fatal):
    pass


class InvalidData(Fatal):
    pass


class CheckpointUnusable(Fatal):
    pass


class Diverged(Fatal):
    pass


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:600] or type(error).__name__


@contextlib.contextmanager
def blamed_on(field: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's refusal of a value into a failure that names the spec field it came from."""
    kinds = kinds or (ValueError, TypeError, KeyError, AssertionError, NotImplementedError)
    try:
        yield
    except Fatal:
        raise
    except kinds as error:
        raise InvalidConfig(f"{field}: {one_line(error)}") from error
