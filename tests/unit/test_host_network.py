"""Pods on their node's network."""

import pytest

from oarlock.api.job import RENDEZVOUS_PORTS
from oarlock.api.status import Member
from oarlock.resources.pod import pod
from oarlock_agent import launch
from oarlock_agent.protocol import Action, Order
from tests.unit.builders import job


def ports(uid, index=0):
    made = job(podTemplate={"spec": {"hostNetwork": True}})
    made.metadata.uid = uid
    (container,) = pod(made, Member(index=index, incarnation=1))["spec"]["containers"]
    return [port["containerPort"] for port in container["ports"]]


def test_a_job_declares_a_block_of_ports_that_overlaps_no_other_block():
    blocks = {tuple(ports(f"uid-{number}")) for number in range(50)}

    assert ports("uid-0", index=1) == ports("uid-0")
    assert len(blocks) > 45
    assert len({port for block in blocks for port in block}) == len(blocks) * (RENDEZVOUS_PORTS + 1)
    assert max(map(max, blocks)) < 30000  # where node ports begin


@pytest.mark.parametrize(
    ("address", "chosen", "interface"),
    [("127.0.0.1", None, "lo"), ("127.0.0.1", "ib0", "ib0"), ("192.0.2.255", None, None), ("", None, None)],
)
def test_gloo_gets_the_interface_of_the_pods_address(tmp_path, monkeypatch, address, chosen, interface):
    monkeypatch.setenv("OARLOCK_POD_IP", address)
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    if chosen:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", chosen)

    env = launch.prepare_attempt(Order("job", 1, 1, Action.RUN), tmp_path / "attempt", tmp_path)

    assert env.get("GLOO_SOCKET_IFNAME") == interface
