"""A certificate authority for one run of the sandbox, and the kubeconfigs that go with it."""

import base64
import json
import os
from pathlib import Path

from .layout import API_SERVICE_ADDRESS, HUB_ADDRESS, State
from .system import run

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
API_NAMES = (
    f"IP:127.0.0.1,IP:{HUB_ADDRESS},IP:{API_SERVICE_ADDRESS},"
    "DNS:localhost,DNS:kubernetes,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
)


def create(state: State, host_port: int) -> None:
    pki = state.pki
    pki.mkdir(mode=0o700)
    authority = ("-subj", "/CN=sandbox", "-addext", "keyUsage=critical,keyCertSign", "-days", "365")
    run("openssl", "req", "-x509", *NEW_KEY, *authority, "-keyout", "ca.key", "-out", "ca.crt", cwd=pki)
    _issue(pki, "api", "/CN=kube-apiserver", f"subjectAltName={API_NAMES}")
    _issue(pki, "admin", "/O=system:masters/CN=admin", "extendedKeyUsage=clientAuth")
    run("openssl", "genrsa", "-out", "tokens.key", "2048", cwd=pki)
    _write_kubeconfig(pki, state.inner_kubeconfig, f"https://{HUB_ADDRESS}")
    _write_kubeconfig(pki, state.kubeconfig, f"https://127.0.0.1:{host_port}")


def _issue(pki: Path, name: str, subject: str, extension: str) -> None:
    request = run("openssl", "req", "-new", *NEW_KEY, "-subj", subject, "-keyout", f"{name}.key", cwd=pki)
    (pki / f"{name}.ext").write_text(f"{extension}\nauthorityKeyIdentifier=keyid\n")
    signing = ("-CA", "ca.crt", "-CAkey", "ca.key", "-CAcreateserial", "-days", "365", "-extfile", f"{name}.ext")
    run("openssl", "x509", "-req", *signing, "-out", f"{name}.crt", cwd=pki, input=request)


def _write_kubeconfig(pki: Path, path: Path, server: str) -> None:
    def embedded(name: str) -> str:
        return base64.b64encode((pki / name).read_bytes()).decode()

    user = {"client-certificate-data": embedded("admin.crt"), "client-key-data": embedded("admin.key")}
    cluster = {"server": server, "certificate-authority-data": embedded("ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "current-context": "sandbox",
    }
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(config, file, indent=2)
