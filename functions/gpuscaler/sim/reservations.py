"""A model of EC2's reservations, which moto lacks: their states over time, and their counts."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from gpuscaler.parsing.fields import Json, get_time
from gpuscaler.sim.moto_session import refusal
from gpuscaler.sim.timeline import Timeline

BLOCK_CLEAN_UP = timedelta(minutes=30)
EXCEEDED = "Could not launch On-Demand Instances. ReservationCapacityExceeded. Launching EC2 instance failed."


class Reservations:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.saved: dict[str, dict[str, Any]] = {}
        """Each reservation as it is once it has started."""
        self.holders: dict[str, str] = {}
        """By running instance, its reservation."""

    def add(self, items: Sequence[Json]) -> None:
        self.saved |= {item["CapacityReservationId"]: dict(item) for item in items}

    def describe(self, name: str) -> dict[str, Any]:
        if name not in self.saved:
            raise refusal("InvalidCapacityReservationId.NotFound", f"The ID '{name}' does not exist")
        item, now = self.saved[name], self._timeline.now()
        starts, ends = get_time(item, "StartDate"), get_time(item, "EndDate")
        state = "scheduled" if starts and now < starts else "expired" if ends and now >= ends else "active"
        total = item["TotalInstanceCount"] if state == "active" else 0
        available = max(0, total - sum(held == name for held in self.holders.values()))
        return item | {"State": state, "TotalInstanceCount": total, "AvailableInstanceCount": available}

    def reclaimed_at(self, name: str) -> datetime | None:
        item = self.saved.get(name, {})
        ends = get_time(item, "EndDate")
        return ends - BLOCK_CLEAN_UP if ends and item.get("ReservationType") == "capacity-block" else None

    def admits(self, name: str) -> bool:
        reclaimed = self.reclaimed_at(name)
        is_open = name in self.saved and not (reclaimed and self._timeline.now() >= reclaimed)
        return is_open and self.describe(name)["AvailableInstanceCount"] > 0
