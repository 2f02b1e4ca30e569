"""The events that go to EventBridge. docs/integrations.md gives the format, and events/published/ a schema for each."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from gpuscaler.model.formatting import shortened
from gpuscaler.model.frozen import EMPTY, FrozenDict
from gpuscaler.model.why import Why

SOURCE = "gpuscaler"
VERSION = 1
MAX_PODS = 50
"""The most pods that one event names. `podCount` counts them all."""


class DetailType(StrEnum):
    """What an event tells of. Rules match on the value, so never change a released one."""

    NODES_REQUESTED = "Nodes Requested"
    LAUNCH_FAILED = "Launch Failed"
    NODE_USABLE = "Node Usable"
    NODE_UNHEALTHY = "Node Unhealthy"
    NODE_DRAINING = "Node Draining"
    NODE_REMOVED = "Node Removed"
    POD_BLOCKED = "Pod Blocked"
    BREAKER_OPENED = "Breaker Opened"
    CAPACITY_REQUEST_READY = "Capacity Request Ready"
    ROLLOUT_STOPPED = "Rollout Stopped"


@dataclass(frozen=True, slots=True)
class BusEvent:
    """Something that gpuscaler did or found."""

    type: DetailType
    why: Why
    key: str = ""
    """What makes it the same event as one of its type in an earlier plan. It is sent once while plans hold the key."""
    group: str | None = None
    instance: str | None = None
    node: str | None = None
    pods: tuple[str, ...] = ()
    hourly_price: float | None = None
    """What one node costs an hour."""
    extra: FrozenDict[str | int | float | None] = EMPTY
    """The fields that only this type has, by their names in the detail."""
    batch: str = ""
    """If it is set, the new events of one type and batch are sent as one, with the pods of them all."""

    def fields(self) -> dict[str, Any]:
        """Return the fields that apply, as both the detail and the log have them."""
        fields = {
            "reason": self.why.reason,
            "group": self.group,
            "instance": self.instance,
            "node": self.node,
            "pods": list(self.pods[:MAX_PODS]) or None,
            "podCount": len(self.pods) or None,
            "hourlyPrice": self.hourly_price,
            **self.extra,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def detail(self, cluster: str) -> dict[str, Any]:
        return {"version": VERSION, "cluster": cluster, "message": shortened(self.why.text), **self.fields()}
