"""One operator process rides out all that an API server does on a bad day."""

import json
import subprocess
import sys

import pytest

from sandbox.kubernetes import hub
from tests.e2e import faults, light
from tests.e2e.light_job import LightJob

PROXY_PORT, OPERATOR_PORT = 18001, 18002  # in the sandbox's own network
HEALTH = f"""
import http.client
link = http.client.HTTPConnection("127.0.0.1", {OPERATOR_PORT})
link.request("GET", "/healthz")
print(link.getresponse().read().decode())
"""


class Proxied:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.rotate_token("first")

    def rotate_token(self, token):
        config = {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{PROXY_PORT}"}}],
            "users": [{"name": "proxy", "user": {"token": token}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "current-context": "proxy",
        }
        light.write(self.folder / "kubeconfig", json.dumps(config))
        self.token = token
        self.misbehave()

    def misbehave(self, **how):
        light.write(self.folder / "orders", json.dumps({"token": self.token, **how}))

    def suffer(self, code, **how):
        """Until the fault has been met often enough to have reached every watch."""

        def met():
            return (self.folder / "proxy.log").read_text().split().count(str(code))

        before = met()
        self.misbehave(**how)
        self.cluster.wait_for(lambda: met() >= before + 8, f"answers of {code}")
        self.misbehave()

    def health(self):
        command = hub.command(self.cluster.state, sys.executable, "-ISc", HEALTH)
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.exclusive
def test_the_operator_rides_out_errors_rotation_and_a_silent_watch(cluster, tmp_path):
    api, state = Proxied(cluster, tmp_path), cluster.state
    proxy = (sys.executable, "-m", "tests.e2e.unreliable_proxy", PROXY_PORT, state.pki, tmp_path / "orders")
    operator = (sys.executable, "-m", "oarlock.controller", f"--trainer-image={cluster.trainer_image}")
    operator += (f"--namespace={cluster.namespace}", f"--lease={cluster.namespace}/test", "--resync-seconds=2")
    operator += ("--address=127.0.0.1", f"--port={OPERATOR_PORT}")
    with (
        faults.operator_away(cluster),
        hub.running(state, tmp_path / "proxy.log", *proxy),
        hub.running(state, tmp_path / "operator.log", *operator, KUBECONFIG=tmp_path / "kubeconfig") as process,
    ):
        job = LightJob(cluster).wait_until_held()

        for code in (401, 429, 500, 503):
            api.suffer(code, status=code)
            job.wait_until_the_operator_acts()
        api.suffer(410, watch="gone")
        api.rotate_token("second")
        job.wait_until_the_operator_acts()
        cluster.wait_for(lambda: api.health() == "ok", "health")

        api.misbehave(watch="silent")
        job.wait_until_the_operator_acts()
        job.wait_until_the_operator_acts()  # the first may have slipped through as the silence began
        cluster.wait_for(lambda: "trainingjobs is stale" in api.health(), "liveness to fail")
        api.misbehave()
        cluster.wait_for(lambda: api.health() == "ok", "health")

        assert job.finish()["attempt"] == 1
        assert process.poll() is None, (tmp_path / "operator.log").read_text()
        process.terminate()
        assert process.wait(60) == 0
        assert not cluster.get("lease", "test")["spec"].get("holderIdentity")
