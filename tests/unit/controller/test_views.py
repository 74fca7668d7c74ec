"""What the operator reads from Kubernetes' objects."""

import pytest

from oarlock.controller.views import pod_view

NO_ROOM = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
NO_CLAIM = '0/3 nodes are available: persistentvolumeclaim "nope" not found.'


@pytest.mark.parametrize(
    ("cause", "aside"),
    [
        (NO_ROOM, ""),
        (NO_ROOM, " preemption: 0/3 nodes are available: 3 No preemption victims found for incoming pod."),
        (NO_ROOM, " no new claims to deallocate, preemption: 0/3 nodes are available."),
        (NO_CLAIM, " not found"),
    ],
)
def test_the_schedulers_reason_is_told_without_its_asides(cause, aside):
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": cause + aside}]}
    pod = {"metadata": {"name": "pod", "uid": "a", "labels": {}}, "spec": {"containers": []}, "status": status}
    assert pod_view(pod).waiting == cause
