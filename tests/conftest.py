import os
import signal

import pytest

from oarlock.formats.objects import requests
from oarlock.formats.objects.path import BucketPath
from sandbox import buckets

# A shell starts a background job with SIGINT ignored, and every program that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may reach a cloud or a node's metadata server, whatever the shell has set.
_NOWHERE = "http://127.0.0.1:9"
for _name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[_name]
os.environ |= buckets.credentials(_NOWHERE) | {"GOOGLE_BASE_URL": _NOWHERE, "GOOGLE_BEARER_TOKEN": "a-dummy-token"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The proxy before a MinIO, and the folder that holds its buckets."""
    folder = tmp_path_factory.mktemp("s3")
    with buckets.minio(folder / "buckets", folder / "log") as port, buckets.Proxy(("127.0.0.1", 0), port) as proxy:
        yield proxy, folder / "buckets"


@pytest.fixture
def credentials(monkeypatch):
    """Sets variables for this process's clients too, which keep what they first read."""

    def use(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        requests._client.cache_clear()

    yield use
    requests._client.cache_clear()


@pytest.fixture
def bucket(s3, credentials):
    """An empty one, with the credentials for it in the environment."""
    proxy, folder = s3
    name = f"b-{os.urandom(4).hex()}"
    (folder / name).mkdir()
    credentials(**buckets.credentials(f"http://127.0.0.1:{proxy.server_port}"))
    return BucketPath.parse(f"s3://{name}")


@pytest.fixture
def falter(s3, bucket):
    """Sets the bucket's fault, or with None takes it away."""
    return lambda fault: s3[0].faults.update({bucket.bucket.removeprefix("s3://"): fault})
