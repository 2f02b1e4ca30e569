"""Names what a capture holds and its scenario does not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import pairwise
from typing import Any

from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import OUR_TAINTS, SPARSE_TAINT
from gpuscaler.sim.convert.history import History
from gpuscaler.sim.convert.objects import other_objects

_MADE_ANEW = {
    *("uid", "created", "refusal", "refused_since", "unschedulable", "revision", "failure", "earlier_failures"),
    *("launched", "power", "private_dns", "private_ip", "other_addresses", "image", "template_version", "lifecycle"),
    *("instance_types", "list_prices", "events_read", "interruption_notices", "reservations", "namespaces"),
    *("now", "state", "partial", "made", "start", "end"),
    *("template", "template_choices", "current", "drift", "origin_unknown", "origin_image"),
}
"""The fields that the models fill in themselves, or that are carried over as steps."""
_GROUP_SETTINGS = ("minimum", "maximum", "zones", "revision", "mode", "suspended")


def differences(recorded: Snapshot, written: Snapshot) -> Iterator[str]:
    """Compare the first snapshot with what its files parse to, field by field, so that a new field is named too."""
    found: dict[str, list[str]] = defaultdict(list)
    for field, subject in _differing(recorded, written, ""):
        found[field].append(subject)
    if recorded.pause and not written.pause:
        yield "the pause, which could not be understood"
    if older := [each.id for group in recorded.account.groups for each in group.instances if each.drift]:
        yield f"the older launch template versions or images of {abbreviate(older)}, which are current here"
    for field, subjects in found.items():
        named = abbreviate(list(dict.fromkeys(filter(None, subjects))))
        yield f"{field} of {named}" if named else field


def _differing(old: Any, new: Any, subject: str) -> Iterator[tuple[str, str]]:
    subject = _name(old) or subject
    for name in (field.name for field in fields(old) if field.name not in _MADE_ANEW):
        was, now = getattr(old, name), getattr(new, name)
        if was == now or was is None:
            continue
        if type(was) is type(now) and hasattr(was, "__dataclass_fields__"):
            yield from _differing(was, now, subject)
        elif isinstance(was, tuple) and was and hasattr(was[0], "__dataclass_fields__"):
            twins = dict(_by_name(now or ()))
            for key, item in _by_name(was):
                if key in twins:
                    yield from _differing(item, twins[key], subject)
                else:
                    yield f"{type(old).__name__}.{name}", _name(item) or subject
        else:
            yield f"{type(old).__name__}.{name}", subject


def _name(value: Any) -> str:
    return str(getattr(value, "key", "") or getattr(value, "name", "") or getattr(value, "id", ""))


def _by_name(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((_name(item) or str(place), item) for place, item in enumerate(items))


def later_changes(history: History) -> Iterator[str]:
    """Yield the changes after the first recording for which a scenario has no step."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for before, after in pairwise(history.recordings):
        if before.settings.as_json() != after.settings.as_json():
            found["a change of the settings, at"][f"{after.snapshot.now:%H:%M:%S}"] = None
        for what, subject in _changes(before.snapshot, after.snapshot, history):
            found[what][subject] = None
    for life in history.pods.values():
        if life.appeared != history.first_seen and life.last.node and life.last.node not in history.node_names:
            found["later pods that ran on nodes of no group:"][life.first.key] = None
        elif life.last.node and not life.last.ready and life.last.restarts:
            found["the crashes of"][life.first.key] = None
    yield from (f"{what} {abbreviate(list(subjects))}" for what, subjects in found.items())
    if history.recordings[0].snapshot.partial:
        yield "the pods of nodes of no group: the first recording did not read them"


def _changes(before: Snapshot, after: Snapshot, history: History) -> Iterator[tuple[str, str]]:
    groups = {group.name: group for group in before.account.groups}
    for group in after.account.groups:
        if group.name not in groups:
            yield "that a group was added:", group.name
        for name in _GROUP_SETTINGS:
            if getattr(group, name) != getattr(groups.get(group.name, group), name):
                yield f"a change of the {name.replace('revision', 'launch template')} of group", group.name
    for name in groups.keys() - {group.name for group in after.account.groups}:
        yield "that a group was removed:", name
    nodes = {node.name: node for node in before.cluster.nodes}
    for node in after.cluster.nodes:
        old = nodes.get(node.name, node)
        if node.name not in nodes and node.name not in history.node_names and not before.partial:
            yield "nodes of no group that joined later:", node.name
        if old.devices and old.devices.devices != (node.devices.devices if node.devices else ()):
            yield "a change of the ResourceSlices of", node.name
        if {taint.key for taint in set(node.taints) - set(old.taints)} - {*OUR_TAINTS, SPARSE_TAINT}:
            yield "the taints or cordons that others put on", node.name
    if not after.partial:
        was, now = (
            {f"{item['kind']} {item['metadata']['name']}" for item in other_objects(each.cluster)}
            for each in (before, after)
        )
        yield from (("the deletion of", name) for name in sorted(was - now))
