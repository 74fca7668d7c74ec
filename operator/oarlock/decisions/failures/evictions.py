"""Tells from a kubelet's words whether a pod brought its eviction on itself."""

import re

from oarlock.api.quantity import parse_bytes
from oarlock.decisions.failures.reasons import Reason

_OWN_LIMIT = re.compile(r"Usage of EmptyDir volume|local ephemeral storage limit|ephemeral local storage usage")
_SIZE = r"([0-9]{1,20}(?:Ki|Mi|Gi|Ti|Pi|k|M|G|T|P)?)"
_NODE_LOW = re.compile(rf"The node was low on resource: (memory|ephemeral-storage)\. Threshold quantity: {_SIZE},")
_OVER_REQUEST = re.compile(rf"was using {_SIZE}, request is {_SIZE}, has larger consumption")
_REASONS = {"memory": Reason.HOST_OUT_OF_MEMORY, "ephemeral-storage": Reason.STORAGE_LIMIT_EXCEEDED}


def own_fault(message: str) -> Reason | None:
    """It passed a limit of its own, or took more beyond its request than all that the node keeps free."""
    if _OWN_LIMIT.search(message):
        return Reason.STORAGE_LIMIT_EXCEEDED
    if low := _NODE_LOW.search(message):
        excess = sum(parse_bytes(used) - parse_bytes(asked) for used, asked in _OVER_REQUEST.findall(message))
        return _REASONS[low[1]] if excess > parse_bytes(low[2]) else None
    return None
