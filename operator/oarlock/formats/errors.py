"""Failures that no restart can cure. Each class is named as the `reason` in the job's status."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator

# These say that a file is wrong. Any other code speaks of the volume or the node, which the next attempt may find well.
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES, errno.EPERM, errno.EINVAL)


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


def as_os_error(error: Exception) -> Exception:
    """safetensors and tokenizers report a failed read or write only in the text of an error of their own."""
    match = re.search(r"\(os error ([0-9]+)\)", str(error))
    return OSError(int(match[1]), os.strerror(int(match[1]))) if match else error


def may_pass(error: BaseException | None) -> bool:
    """Whether a fault such as EIO or ESTALE is behind `error`, however a library has wrapped it."""
    while isinstance(error, Exception):
        fault = as_os_error(error)
        if isinstance(fault, OSError) and fault.errno and fault.errno not in _LASTING:
            return True
        error = error.__cause__ or error.__context__
    return False


@contextlib.contextmanager
def blamed_on(field: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's refusal of a value into a failure that names the spec field it came from."""
    kinds = kinds or (ValueError, TypeError, KeyError, AssertionError, NotImplementedError)
    try:
        yield
    except Fatal:
        raise
    except kinds as error:
        if may_pass(error):
            raise
        raise InvalidConfig(f"{field}: {one_line(error)}") from error
