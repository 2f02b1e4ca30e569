"""The conditions that the EKS node monitoring agent sets."""

import re

from gpuscaler.model.node import Condition, Node
from gpuscaler.model.why import Why

_CONDITIONS = ("AcceleratedHardwareReady", "KernelReady", "NetworkingReady", "StorageReady", "ContainerRuntimeReady")

APPLICATION = "an application's fault"
_XID_CLASSES = {
    # Sources disagree on 13, 31 and 109. The device plugin passes over them, and so do we: a doubt costs no node.
    APPLICATION: (13, 31, 43, 45, 68, 109),
    "a fault that needs a reset": (46, 48, 62, 64, 74, 94, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158),
    "failed hardware": (54, 63, 79, 121, 142, 151),
}


def why_agent_complains(node: Node) -> Why | None:
    for condition in node.conditions:
        if (
            condition.type in _CONDITIONS
            and condition.status == "False"
            and (meaning := _meaning(condition)) != APPLICATION
        ):
            said = ": ".join(filter(None, (condition.reason, condition.message)))
            reason = "HardwareFault" if condition.type == _CONDITIONS[0] else "AgentFault"
            report = f"reports {condition.type}=False ({said}){meaning and f', {meaning}'}"
            return Why(reason, f"{report}. Next: kubectl describe node {node.name}")
    return None


def _meaning(condition: Condition) -> str:
    if condition.reason.startswith("DCGM"):  # The agent's own tooling, for which EKS repairs nothing either.
        return APPLICATION
    xid = re.match(r"NvidiaXID([0-9]{1,4})", condition.reason)
    return next((meaning for meaning, codes in _XID_CLASSES.items() if xid and int(xid[1]) in codes), "")
