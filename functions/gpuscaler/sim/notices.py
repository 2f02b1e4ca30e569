"""A model of what EC2 shows when it is about to take an instance: spot requests, scheduled events and reservations."""

import json
from contextlib import suppress
from typing import Any

from gpuscaler.aws.interruptions import notices_in
from gpuscaler.errors import InputError
from gpuscaler.model.failures import InterruptionNotice, NoticeType
from gpuscaler.model.group import Group
from gpuscaler.parsing.fields import Json
from gpuscaler.sim.reservations import Reservations
from gpuscaler.sim.scaling import Reply

_CANCELED = "[Canceled] "


class Notices:
    def __init__(self, reservations: Reservations) -> None:
        self.groups: dict[str, Group] = {}
        """By name, each group as it was saved, which tells its market."""
        self.events: dict[str, dict[str, dict[str, Any]]] = {}
        """By instance and event, the items that DescribeInstanceStatus lists."""
        self._reservations = reservations
        self._marked: set[str] = set()

    def announce(self, body: str) -> None:
        """Make EC2's replies agree with an event. Any other message changes nothing."""
        interruption_notices: list[InterruptionNotice] = []
        with suppress(InputError, ValueError, RecursionError):
            event = json.loads(body.removeprefix("\ufeff"))
            interruption_notices = notices_in(event) if isinstance(event, dict) else []
        for notice in interruption_notices:
            if notice.notice_type is NoticeType.INTERRUPTION:
                self._marked.add(notice.instance)
            elif notice.notice_type is NoticeType.RESERVATION_INTERRUPTION:
                held = self._reservations.holders.get(notice.instance, "")
                self._reservations.saved.get(held, {})["Interruptible"] = True
            elif notice.notice_type is not NoticeType.REBALANCE:
                self._schedule(notice)

    def _schedule(self, notice: InterruptionNotice) -> None:
        """List, move or cancel a scheduled event. One that was cancelled stays so."""
        events = self.events.setdefault(notice.instance, {})
        if events.get(notice.event, {}).get("Description", "").startswith(_CANCELED):
            return
        if notice.notice_type in (NoticeType.RETIREMENT, NoticeType.CALLED_OFF) or not notice.code:
            code = "instance-stop" if "STOP" in notice.code else "instance-retirement"
        else:
            code = "system-reboot" if "REBOOT" in notice.code else "system-maintenance"
        closed = notice.notice_type in (NoticeType.CALLED_OFF, NoticeType.MAINTENANCE_OVER)
        # EC2 lists one event of a kind for an instance, so this one takes the place of any that is open.
        for key in [key for key, listed in events.items() if listed["Code"] == code]:
            if not events[key]["Description"].startswith(_CANCELED):
                del events[key]
        times = {key: time for key, time in (("NotBefore", notice.at), ("NotAfter", notice.ends)) if time}
        events[notice.event] = {"Code": code, "Description": _CANCELED * closed + "A scheduled event"} | times

    def purchase(self, instance: str, group: str) -> Reply:
        """Return the fields of DescribeInstances that tell how an instance was bought."""
        saved = self.groups[group]
        if saved.spot or (saved.mixes_markets and instance in self._marked):
            return {"InstanceLifecycle": "spot", "SpotInstanceRequestId": "sir-" + instance.removeprefix("i-")}
        held = self._reservations.holders.get(instance)
        return {"CapacityReservationId": held} if held else {}

    def describe_spot_requests(self, request: Json) -> Reply:
        instances = {name: "i-" + name.removeprefix("sir-") for name in request["SpotInstanceRequestIds"]}
        return {
            "SpotInstanceRequests": [
                {
                    "SpotInstanceRequestId": name,
                    "InstanceId": instance,
                    "State": "active",
                    "Status": {"Code": "marked-for-termination" if instance in self._marked else "fulfilled"},
                }
                for name, instance in instances.items()
            ]
        }

    def describe_statuses(self, request: Json) -> Reply:
        return {
            "InstanceStatuses": [
                {"InstanceId": name, "Events": list(self.events.get(name, {}).values())}
                for name in request["InstanceIds"]
            ]
        }
