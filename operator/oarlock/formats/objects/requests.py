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
from typing import Any, TypeVar

from oarlock.formats.objects import errors

T = TypeVar("T")

# Seconds for a whole request, by the most bytes that it carries. A link that has gone silent takes this long to show.
_TIMEOUTS = ((2**18, 20), (2**25, 150), (2**63, 5400))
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


def call(bucket: str, key: str, verb: str, request: Callable[[Any], T], patience: Patience, size: int = 0) -> T:
    """`request` gets obstore's client. Whatever goes wrong is raised as an OSError."""
    from obstore.exceptions import BaseError

    url, began_at, failing_since, trouble = f"{bucket}/{key}".rstrip("/"), time.monotonic(), None, None
    client = _client(bucket, next(seconds for most, seconds in _TIMEOUTS if size <= most))
    for tries in itertools.count():
        try:
            with patience.around_try(trouble):
                time.sleep(min(0.05 * (2 ** min(tries, 16) - 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
                return request(client)
        except (BaseError, FileNotFoundError) as raised:
            error = errors.explained(raised, verb, url)
        failing_since = failing_since or time.monotonic()
        waited = time.monotonic() - failing_since
        if isinstance(error, errors.NoCredentials) and waited >= min(patience.seconds, _CREDENTIALS_SECONDS):
            raise errors.Refused(*error.args)
        if not isinstance(error, errors.Unavailable) or waited >= patience.seconds:
            raise error
        trouble = str(error) if time.monotonic() - began_at > _WORTH_A_WORD_SECONDS else None
    raise AssertionError


@functools.cache
def _client(bucket: str, timeout_seconds: int) -> Any:
    """A process that has made a request must not fork: its child's first request would hang."""
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    for name in [name for name in os.environ if name.startswith(_PROVIDERS)]:
        os.environ[name] = os.environ[name].strip()  # A Secret that was made with echo ends in a newline.
        if _ENDPOINT.fullmatch(name) and not re.fullmatch(r"https?://\S+", os.environ[name]):
            raise errors.refused(bucket, f"{name} must start with https:// or http://")
    options: Any = {"allow_http": True, "timeout": f"{timeout_seconds}s"}
    # Only an upload in many parts needs the library's own retries, since ours would begin it anew.
    retries = 10 if timeout_seconds == _TIMEOUTS[-1][1] else 0
    try:
        return from_url(bucket, client_options=options, retry_config={"max_retries": retries})
    except (BaseError, ValueError):  # Its words may quote a key.
        raise errors.refused(bucket, f"the credentials cannot be read. {_SETTING_UP[bucket[:2]]}") from None
