"""The operator's own health."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 20)

PASS_SECONDS = Histogram("oarlock_pass_duration_seconds", "Passes over a job, API calls included.", buckets=_BUCKETS)
PASS_ERRORS = Counter("oarlock_pass_errors", "Passes that failed and will be tried again.")
LEADER = Gauge("oarlock_leader", "1 for the replica that acts, and 0 for one that stands by.")
QUEUE_DEPTH = Gauge("oarlock_queue_depth", "Jobs that wait for a pass.")
API_REQUESTS = Counter(
    "oarlock_api_requests",
    "Calls to the API server, watches aside. The code is 0 where there was no answer.",
    ["method", "resource", "code"],
)
LAST_WATCH_EVENT = Gauge(
    "oarlock_last_watch_event_timestamp_seconds", "When a watch last told of an object.", ["resource"]
)
LAST_LIST = Gauge("oarlock_last_list_timestamp_seconds", "When the cache was last checked by a list.", ["resource"])


def count_request(method: str, url: str, code: int) -> None:
    API_REQUESTS.labels(method, _resource_of(url), code).inc()


def _resource_of(url: str) -> str:
    """Such as pods or trainingjobs/status, and never a name."""
    root, *rest = url.strip("/").split("/")
    words = rest[1:] if root == "api" else rest[2:]
    if len(words) > 2 and words[0] == "namespaces":
        words = words[2:]
    return "/".join(words[:1] + words[2:3])
