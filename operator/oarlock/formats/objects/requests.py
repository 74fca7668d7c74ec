"""Requests to a bucket, with the credentials in the environment. Each is retried for as long as its caller can wait."""

import contextlib
import functools
import itertools
import os
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from oarlock.formats.objects import errors

T = TypeVar("T")

# Seconds for a whole request, by the most bytes that it carries. A link that has gone silent takes this long to show.
_TIMEOUTS = ((2**18, 20), (2**25, 150), (2**28, 300), (2**30 + 2**28, 900), (2**63, 3600))
# For a call that is many requests, such as a long listing, which a retry of ours would begin anew.
_LIBRARY_RETRIES = 5
_LONGEST_PAUSE_SECONDS = 5
_WORTH_A_WORD_SECONDS = 2
_CREDENTIALS_SECONDS = 30
_PROVIDERS = ("AWS_", "AZURE_", "GOOGLE_")
_ENDPOINT = re.compile(r"AWS_ENDPOINT(_URL(_S3)?)?|AZURE_(STORAGE_)?ENDPOINT|GOOGLE_BASE_URL")
_SETTING_UP = {
    "s3": "Check the AWS_ variables.",
    "gs": "GOOGLE_SERVICE_ACCOUNT_KEY takes the whole JSON of a key.",
    "az": "Set AZURE_STORAGE_ACCOUNT_NAME, and check the other AZURE_ variables.",
}


@dataclass(frozen=True)
class Patience:
    seconds: float = 30
    """From a request's first failure until it is given up."""
    around_try: Callable[[str | None], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    """It is given what went wrong before, once that has lasted."""


_answered: set[str] = set()


def call(
    bucket: str, key: str, verb: str, request: Callable[[Any], T], patience: Patience, size: int, is_many: bool
) -> T:
    """`request` gets obstore's client, and moves up to `size` bytes at a time. What goes wrong is an OSError."""
    from obstore.exceptions import BaseError

    url, began_at, failing_since, trouble = f"{bucket}/{key}".rstrip("/"), time.monotonic(), None, None
    client = _client(bucket, next(seconds for most, seconds in _TIMEOUTS if size <= most), is_many)
    for tries in itertools.count():
        try:
            with patience.around_try(trouble):
                time.sleep(min(0.05 * (2 ** min(tries, 16) - 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
                result = request(client)
            _answered.add(bucket)
            return result
        except (BaseError, FileNotFoundError) as raised:
            error = errors.explained(raised, verb, url)
        failing_since = failing_since or time.monotonic()
        waited = time.monotonic() - failing_since
        has_none = isinstance(error, errors.NoCredentials) and bucket not in _answered
        if has_none and waited >= min(patience.seconds, _CREDENTIALS_SECONDS):
            raise errors.Refused(*error.args)
        if not isinstance(error, errors.Unavailable) or waited >= patience.seconds:
            raise error
        trouble = str(error) if time.monotonic() - began_at > _WORTH_A_WORD_SECONDS else None
    raise AssertionError


@functools.cache
def _client(bucket: str, timeout_seconds: int, is_many: bool) -> Any:
    """A process that has made a request must not fork: its child's first request would hang."""
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    for name in [name for name in os.environ if name.startswith(_PROVIDERS)]:
        os.environ[name] = os.environ[name].strip()  # A Secret that was made with echo ends in a newline.
        if _ENDPOINT.fullmatch(name) and not re.fullmatch(r"https?://\S+", os.environ[name]):
            raise errors.refused(bucket, f"{name} must start with https:// or http://")
    options: Any = {"allow_http": True, "timeout": f"{timeout_seconds}s"}
    retries: Any = {"max_retries": _LIBRARY_RETRIES * is_many, "retry_timeout": timedelta(seconds=timeout_seconds)}
    try:
        return from_url(bucket, client_options=options, retry_config=retries)
    except (BaseError, ValueError):  # Its words may quote a key.
        raise errors.refused(bucket, f"the credentials cannot be read. {_SETTING_UP[bucket[:2]]}") from None
