"""What a failed request means, in words that hold no credential.

A provider's reply can quote the key, the signature or the whole request, so only its status and its code are told.
"""

import errno
import os
import re

from oarlock.formats.errors import InvalidConfig

_STATUS = re.compile(r"(?:status |\()code: ([0-9]{3})")
_CODE = re.compile(r"<Code>([\w.]+)</Code>|\(code: ([A-Za-z]\w+)\)|\"error\": ?\"(\w+)\"")
_NETWORK = re.compile(r'message: "([A-Za-z ]+)"|(TimedOut|Timeout)|(dns error)|(InvalidCertificate)')
_ODD_KEY = re.compile(r'(?:Path|Error parsing Path) "(.*?)"(?: contained empty|: Encountered illegal)', re.DOTALL)
_ASKS_THE_NODE = re.compile(r"/latest/(api|meta-data)/|/computeMetadata/|/metadata/identity/")
# With these codes, a status that would otherwise be a refusal only means "again".
# The last three come from STS, which a workload identity asks for keys.
_PASSING = re.compile(
    "RequestTimeout|IncompleteBody|BadDigest|XAmzContentSHA256Mismatch|OperationAborted|ConditionalRequestConflict"
    r"|RequestTimeTooSkewed|\w*Throttl\w*|RequestLimitExceeded|IDPCommunicationError"
)
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_WRONG_KEY = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "AuthenticationFailed", "InvalidToken", "ExpiredToken")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "PermanentRedirect", "IllegalLocationConstraintException")


class BucketError(OSError):
    def __str__(self) -> str:
        return str(self.strerror)


class Unavailable(BucketError):
    """It may pass: throttling, a server's error, or the network."""


class NoCredentials(Unavailable):
    """A node's metadata server can be late for a new pod, but not for long. Once it has answered, it is just away."""


class Changed(BucketError):
    """The object is no longer the one that was listed."""


class Refused(BucketError, InvalidConfig):
    """Asking again is pointless. It fails the job, except where a save is retried."""

    @property
    def reason(self) -> str:
        return InvalidConfig.__name__


def refused(url: object, why: str) -> Refused:
    return Refused(errno.EACCES, f"{url}: {why}")


def explained(error: Exception, verb: str, url: str) -> OSError:
    text = str(error)
    found, named = _STATUS.search(text), _CODE.search(text)
    status, code = int(found[1]) if found else 0, named[named.lastindex or 0] if named else ""
    answer = " ".join(filter(None, (f"HTTP {status}" if status else "", code)))
    if _ASKS_THE_NODE.search(text.partition(" in ")[0]):
        advice = "Give them in a Secret, or give the service account a workload identity"
        return NoCredentials(errno.EAGAIN, f"{url}: there are no credentials. {advice}.")
    if odd := _ODD_KEY.search(text):
        return refused(url, f"it holds an object whose name has //, /./, /../ or a control character in it: {odd[1]}")
    if code in _NO_BUCKET or (status == 404 and verb in ("list", "write")):
        return refused(url, f"the bucket does not exist ({answer})")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
    if verb == "write" and (status in (304, 412) or code == "BlobAlreadyExists"):
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url)
    if status in (412, 416):
        return Changed(errno.ESTALE, f"{url} was written to while it was being read")
    if code in _WRONG_REGION or "redirect without LOCATION" in text:
        return refused(url, "the bucket is in another region. Set AWS_REGION to it.")
    if code in _WRONG_KEY or status == 401:
        return refused(url, f"the credentials are wrong or have expired ({answer})")
    if status == 501:
        return refused(url, f"the server does not implement this way to {verb} ({answer})")
    if code == "AccessDenied" or (300 <= status < 500 and status not in (408, 429) and not _PASSING.fullmatch(code)):
        return refused(url, f"the credentials may not {verb} there ({answer})" if status in (0, 403) else answer)
    cause = _NETWORK.search(text)
    if cause and cause[4]:
        return refused(url, "the server's certificate is not trusted. Name its authority's file in SSL_CERT_FILE.")
    return Unavailable(
        errno.EAGAIN, f"cannot {verb} {url}: {answer or (cause[cause.lastindex or 0] if cause else 'no answer')}"
    )
