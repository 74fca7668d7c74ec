"""etcd, the API server, the controller manager, the scheduler and DNS, as children of the supervisor."""

import subprocess
from pathlib import Path

from .api import Api
from .layout import DNS_ADDRESS, HUB_ADDRESS, SERVICE_RANGE, State
from .system import SandboxError, last_lines, spawn, wait_until

# Less than half of Kubernetes' default, so that tests of node loss are quick. Kubelets renew five times within it.
NODE_GRACE_SECONDS = 20
ETCD = "http://127.0.0.1:2379"
ETCD_PEER = "http://127.0.0.1:2380"
COREFILE = f""".:53 {{
    bind {DNS_ADDRESS}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig kubeconfig sandbox
    }}
}}
"""


class ControlPlane:
    def __init__(self, state: State, api: Api) -> None:
        self._state = state
        self._api = api
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        self._serve(
            "etcd",
            "--data-dir=/run/etcd",
            "--logger=zap",
            "--log-level=warn",
            # The defaults say localhost, which not every /etc/hosts knows.
            f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}",
            f"--listen-peer-urls={ETCD_PEER}",
            f"--initial-advertise-peer-urls={ETCD_PEER}",
            f"--initial-cluster=default={ETCD_PEER}",
        )
        self.start_api_server()
        common = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        self._serve(
            "kube-controller-manager",
            *common,
            "--service-account-private-key-file=tokens.key",
            "--root-ca-file=ca.crt",
            f"--node-monitor-grace-period={NODE_GRACE_SECONDS}s",
            "--node-monitor-period=2s",
            "--flex-volume-plugin-dir=/run/flex-volumes",  # it makes this folder, by default under /usr
            "--kube-api-qps=200",  # deleting a namespace takes some hundred calls
            "--kube-api-burst=300",
        )
        self._serve("kube-scheduler", *common)
        Path("/run/Corefile").write_text(COREFILE)
        self._serve("coredns", "-conf=/run/Corefile")

    def start_api_server(self) -> None:
        if "kube-apiserver" not in self._processes:
            self._serve(
                "kube-apiserver",
                f"--etcd-servers={ETCD}",
                f"--advertise-address={HUB_ADDRESS}",
                "--secure-port=443",
                f"--service-cluster-ip-range={SERVICE_RANGE}",
                "--tls-cert-file=api.crt",
                "--tls-private-key-file=api.key",
                "--client-ca-file=ca.crt",
                "--authorization-mode=RBAC",
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=tokens.key",
                "--service-account-signing-key-file=tokens.key",
                "--kubelet-client-certificate=admin.crt",
                "--kubelet-client-key=admin.key",
                "--kubelet-preferred-address-types=InternalIP",
            )

        def ready() -> bool:
            self.check()
            return self._api.is_ready()

        wait_until(ready, "the API server")

    def stop_api_server(self) -> None:
        if process := self._processes.pop("kube-apiserver", None):
            process.kill()
            process.wait()

    def check(self) -> None:
        for program, process in list(self._processes.items()):
            if process.poll() is not None and self._processes.get(program) is process:
                log = (self._state.logs / f"{program}.log").read_text(errors="replace")
                raise SandboxError(f"{program} ended with code {process.returncode}:\n{last_lines(log, 10)}")

    def _serve(self, program: str, *options: str) -> None:
        self._processes[program] = spawn([program, *options], self._state.logs / f"{program}.log", cwd=self._state.pki)
