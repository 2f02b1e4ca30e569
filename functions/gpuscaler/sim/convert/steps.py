"""Works out from a capture what happened to the cluster, apart from what gpuscaler did itself."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from gpuscaler.model.actions import Cancel, Launch, Remove, Start, Step, Stop
from gpuscaler.model.failures import Confirmation, Failure, InterruptionNotice, NoticeType
from gpuscaler.model.group import Group
from gpuscaler.parsing.fields import get_str, get_strs, rfc3339
from gpuscaler.sim.api_server import Object
from gpuscaler.sim.controllers import REPLACING
from gpuscaler.sim.convert.account import failure_message, failures_of
from gpuscaler.sim.convert.dra import claimed_objects
from gpuscaler.sim.convert.history import History, InstanceLife, PodLife
from gpuscaler.sim.convert.objects import filled, orders, other_objects, our_namespace, pod_object

_MOMENT = timedelta(seconds=1)
_BEFORE_A_LAUNCH = timedelta(seconds=30)
"""A shortage is seen only when a launch meets it, so it is taken to begin this much earlier."""
_SPOT_NOTICE = timedelta(minutes=2)
_RESIZING = (Launch.kind, Cancel.kind, Remove.kind, Stop.kind, Start.kind)
_EC2_EVENTS = {
    NoticeType.INTERRUPTION: "EC2 Spot Instance Interruption Warning",
    NoticeType.RESERVATION_INTERRUPTION: "EC2 Capacity Reservation Instance Interruption Warning",
    NoticeType.REBALANCE: "EC2 Instance Rebalance Recommendation",
}


class Happening(NamedTuple):
    """A step at a time. The value of `apply` is the objects themselves, and that of `event` the message."""

    at: datetime
    step: Object


def happenings(history: History, groups: list[Group]) -> list[Happening]:
    found = [
        *_object_changes(history),
        *_orders(history),
        *_pod_changes(history),
        *_notices(history),
        *_resizes(history),
    ]
    for group in groups:
        found += _shortages(history, group)
    for life in history.instances.values():
        found += _node_changes(life)
    found += _losses(history, found)
    timed = [Happening(max(at, history.start).replace(microsecond=0), step) for at, step in found]
    return sorted(timed, key=lambda happening: happening.at)


def _object_changes(history: History) -> Iterator[Happening]:
    """Yield the add-ons, volumes, claims, budgets and PodGroups that are new or changed, ahead of their pods."""
    first = history.recordings[0].snapshot.cluster
    known = set(map(repr, other_objects(first) + claimed_objects(first)))
    for before, after in pairwise(each.snapshot for each in history.recordings):
        objects = other_objects(after.cluster) + claimed_objects(after.cluster)
        if changed := [item for item in objects if repr(item) not in known]:
            arrivals = [life.first.created for life in history.pods.values() if life.appeared == after.now]
            yield Happening(max(before.now, min([after.now, *filter(None, arrivals)])), {"apply": changed})
        known = known | set(map(repr, objects)) if after.partial else set(map(repr, objects))


def _orders(history: History) -> Iterator[Happening]:
    """Yield each pause and capacity request as it is made, changed or taken back."""
    for before, after in pairwise(each.snapshot for each in history.recordings):
        old, new = orders(before.cluster), orders(after.cluster)
        if changed := {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}:
            yield Happening(max(before.now, after.now - _MOMENT), {"apply": our_namespace(changed)})


def _pod_changes(history: History) -> Iterator[Happening]:
    """Yield the pods' arrivals and ends. The models evict and replace pods themselves, so those are left out."""
    evicted = {key for _, action in history.actions() for key in get_strs(action, "evict")}
    lost: dict[object, list[tuple[PodLife, str]]] = defaultdict(list)
    arrivals: dict[datetime, list[Object]] = defaultdict(list)
    ends: dict[datetime, list[str]] = defaultdict(list)
    created = {(life.first.key, life.appeared): life.first.created for life in history.pods.values()}
    for life in history.pods.values():
        pod, name, family = life.first, life.first.key, (life.first.namespace, life.first.owner)
        if life.last.node and life.last.node not in history.node_names and life.appeared != history.first_seen:
            continue
        if life.appeared != history.first_seen:
            if replaced := next((each for each in lost[family] if each[0].seen < life.appeared), None):
                lost[family].remove(replaced)
                name = replaced[1]
            else:
                arrivals[(pod.created or life.appeared).replace(microsecond=0)].append(pod_object(pod, bound=False))
        if pod.gates and not life.last.gates and life.ungated:
            released = pod_object(life.last, bound=False)
            arrivals[life.ungated].append(released | {"spec": released["spec"] | {"schedulingGates": []}})
        if life.ended:
            host = history.instances.get(history.node_names.get(life.last.node, ""))
            if pod.key not in evicted and not (host and host.ended and host.ended <= life.ended):
                successor = created.get((pod.key, life.ended))
                ends[max(life.seen, min(life.ended, successor or life.ended) - _MOMENT)].append(name)
            elif pod.owner and pod.owner.kind in REPLACING:
                lost[family].append((life, name))
    yield from (Happening(at, {"delete": names}) for at, names in ends.items())
    yield from (Happening(at, {"apply": pods}) for at, pods in arrivals.items())


def _shortages(history: History, group: Group) -> Iterator[Happening]:
    """Yield when the group's launches began to fail, in all its zones or in one, and when one next succeeded."""
    seen = (each for recording in history.recordings for each in recording.snapshot.account.groups)
    failures = {failure for each in seen if each.name == group.name for failure in failures_of(each)}
    lives = [life for life in history.instances.values() if life.group == group.name and not life.existed]
    by_zone: dict[str, list[Failure]] = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: (failure.at, failure.zone)):
        by_zone[failure.zone if len(group.zones) > 1 and failure.zone in group.zones else ""].append(failure)
    for zone, remaining in by_zone.items():
        launches = sorted(life.launched for life in lives if zone in ("", life.sightings[0].instance.zone))
        over = history.start

        def step(message: str, zone: str = zone) -> Object:
            return {"failIn": {group.name: {zone: message}}} if zone else {"fail": {group.name: message}}

        while remaining:
            first = remaining[0]
            began = max(over, first.at - _BEFORE_A_LAUNCH)
            delivered = sum(began <= at <= first.at + _MOMENT for at in launches)
            yield Happening(began, step(failure_message(first)) | filled(deliver=delivered and {group.name: delivered}))
            if not (success := next((at for at in launches if at > first.at + _MOMENT), None)):
                break
            last = max(failure.at for failure in remaining if failure.at < success)
            over = max(last + _MOMENT, success - _BEFORE_A_LAUNCH)
            yield Happening(over, step(""))
            remaining = [failure for failure in remaining if failure.at >= success]


def _notices(history: History) -> Iterator[Happening]:
    known = set()
    for snapshot in (recording.snapshot for recording in history.recordings):
        for notice in snapshot.account.interruption_notices:
            key = notice.instance, notice.notice_type, notice.at
            is_believed = notice.confirmation is not Confirmation.REFUTED and notice.instance in history.instances
            if is_believed and key not in known:
                known.add(key)
                yield Happening(snapshot.now, {"event": _event(notice, snapshot.now)})
                if notice.notice_type is NoticeType.INTERRUPTION:
                    yield Happening((notice.at or snapshot.now) + _SPOT_NOTICE, {"reclaim": [notice.instance]})


def _event(notice: InterruptionNotice, now: datetime) -> Object:
    if kind := _EC2_EVENTS.get(notice.notice_type):
        detail = {"instance-id": notice.instance} | filled(**{"instance-termination-time": notice.ends})
        return {"source": "aws.ec2", "detail-type": kind, "time": rfc3339(notice.at or now), "detail": detail}
    is_ending = notice.notice_type in (NoticeType.RETIREMENT, NoticeType.CALLED_OFF)
    is_closed = notice.notice_type in (NoticeType.CALLED_OFF, NoticeType.MAINTENANCE_OVER)
    usual_code = "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED" if is_ending else "AWS_EC2_MAINTENANCE_SCHEDULED"
    detail = filled(
        service="EC2",
        eventArn=notice.event,
        eventTypeCategory="scheduledChange",
        eventTypeCode=notice.code if notice.code.startswith("AWS_EC2_") else usual_code,
        statusCode="closed" if is_closed else "upcoming",
        startTime=notice.at,
        endTime=notice.ends,
        affectedEntities=[{"entityValue": notice.instance}],
    )
    time = rfc3339(notice.sent or now)
    return {"source": "aws.health", "detail-type": "AWS Health Event", "time": time, "detail": detail}


def _resizes(history: History) -> Iterator[Happening]:
    """Yield the changes of a desired size that no recorded action accounts for."""
    ours = {(at, get_str(action, "group")) for at, action in history.actions() if action.get("kind") in _RESIZING}
    for before, after in pairwise(each.snapshot for each in history.recordings):
        sizes = {group.name: before.state.as_intended(group, before.now).desired for group in before.account.groups}
        for group in after.account.groups:
            size = after.state.as_intended(group, after.now).desired
            if size != sizes.get(group.name, size) and (before.now, group.name) not in ours:
                yield Happening(max(before.now, after.now - _MOMENT), {"resize": {group.name: size}})


def _losses(history: History, known: list[Happening]) -> list[Happening]:
    """Return the ends of instances that neither gpuscaler, a notice nor a lowered size accounts for."""
    explained = {action.get("instance") for _, action in history.actions() if action.get("step") == Step.TERMINATE}
    explained |= {instance for _, step in known for instance in step.get("reclaim", ())}
    resizes = [(at, group) for at, step in known for group in step.get("resize", ())]
    resizes += [(at, action.get("group")) for at, action in history.actions() if action.get("kind") == Cancel.kind]
    return [
        Happening(life.ended - _MOMENT, {"reclaim": [life.id]})
        for life in history.instances.values()
        if life.ended
        and life.id not in explained
        and not any(group == life.group and life.sightings[-1].at <= at <= life.ended for at, group in resizes)
    ]


def _node_changes(life: InstanceLife) -> Iterator[Happening]:
    """Yield how a Node's devices and conditions changed once it had started."""
    has_started = life.was_up
    for before, after in pairwise(life.sightings):
        has_started = has_started or bool(before.devices)
        if not (has_started and before.node and after.node) or before.instance.set_aside or after.instance.set_aside:
            continue
        if after.devices != before.devices:
            devices = dict.fromkeys(before.devices, 0) | after.devices
            yield Happening(max(before.at, after.at - _MOMENT), {"advertise": {life.id: devices}})
        statuses = {condition.type: condition.status for condition in before.node.conditions}
        for new in after.node.conditions:
            if new.status != statuses.get(new.type):
                condition = filled(type=new.type, status=new.status, reason=new.reason, message=new.message)
                yield Happening(max(before.at, new.since or after.at), {"conditions": {life.id: [condition]}})
