"""A model of what EC2 shows when it is about to take an instance: spot requests, scheduled events and reservations."""

import json
from contextlib import suppress
from typing import Any

from gpuscaler.aws.omens import omens_in
from gpuscaler.errors import InputError
from gpuscaler.model.failures import Omen, Threat
from gpuscaler.model.group import Group
from gpuscaler.sim.reservations import Reservations
from gpuscaler.sim.scaling import Reply
from gpuscaler.wire.fields import Json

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
        omens: list[Omen] = []
        with suppress(InputError, ValueError, RecursionError):
            event = json.loads(body.removeprefix("\ufeff"))
            omens = omens_in(event) if isinstance(event, dict) else []
        for omen in omens:
            if omen.threat is Threat.INTERRUPTION:
                self._marked.add(omen.instance)
            elif omen.threat is Threat.RESERVATION_INTERRUPTION:
                held = self._reservations.holders.get(omen.instance, "")
                self._reservations.saved.get(held, {})["Interruptible"] = True
            elif omen.threat is not Threat.REBALANCE:
                self._schedule(omen)

    def _schedule(self, omen: Omen) -> None:
        """List, move or cancel a scheduled event. One that was cancelled stays so."""
        events = self.events.setdefault(omen.instance, {})
        if events.get(omen.event, {}).get("Description", "").startswith(_CANCELED):
            return
        if omen.threat in (Threat.RETIREMENT, Threat.CALLED_OFF) or not omen.code:
            code = "instance-stop" if "STOP" in omen.code else "instance-retirement"
        else:
            code = "system-reboot" if "REBOOT" in omen.code else "system-maintenance"
        closed = omen.threat in (Threat.CALLED_OFF, Threat.MAINTENANCE_OVER)
        # EC2 lists one event of a kind for an instance, so this one takes the place of any that is open.
        for key in [key for key, each in events.items() if each["Code"] == code]:
            if not events[key]["Description"].startswith(_CANCELED):
                del events[key]
        times = {key: time for key, time in (("NotBefore", omen.at), ("NotAfter", omen.ends)) if time}
        events[omen.event] = {"Code": code, "Description": _CANCELED * closed + "A scheduled event"} | times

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
