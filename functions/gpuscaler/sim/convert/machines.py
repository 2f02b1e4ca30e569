"""Works out from a capture how the instances of each group start, and what their Nodes offer."""

from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import datetime

from gpuscaler.aws.catalogue import bundled
from gpuscaler.errors import InputError
from gpuscaler.model import well_known
from gpuscaler.model.formatting import duration
from gpuscaler.model.group import Group
from gpuscaler.model.node import Node
from gpuscaler.model.plan import NodeState
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import may_be_device, parse_quantity
from gpuscaler.parsing.fields import Json, get_maps, get_str, get_str_map, get_strs, get_time
from gpuscaler.sim.api_server import Object
from gpuscaler.sim.convert.dra import slices_of
from gpuscaler.sim.convert.history import History, InstanceLife
from gpuscaler.sim.convert.objects import filled, quantities, taint_objects
from gpuscaler.sim.kubelets import READY_AFTER, Machine

_NEVER = "never"
_SET_BY_THE_MODEL = (
    *(well_known.HOSTNAME, well_known.INSTANCE_TYPE, well_known.ZONE, well_known.REGION),
    *("kubernetes.io/os", "kubernetes.io/arch"),
)
_PASSING_TAINTS = ("gpuscaler/", "node.kubernetes.io/", *well_known.OTHER_REMOVAL_TAINTS, "DeletionCandidate")
_DEFAULTS = Machine().model_dump(by_alias=True, include={"joins_after", "plugin_after"})


def machine_of(group: Group, history: History, named: Container[str], notes: list[str]) -> Object:
    """Describe the group's instances by the last that was seen, and under `boots` how each of the others differed.

    `named` has the instances that steps refer to.
    """
    lives = sorted(
        (life for life in history.instances.values() if life.group == group.name),
        key=lambda life: (not life.existed, life.launched, life.id),
    )
    seen = {life.id: _observed(life) for life in lives}
    rows = [
        row for each in history.recordings for row in get_maps(each.plan, "groups") if row.get("name") == group.name
    ]
    usual = _predicted(rows[-1]) if rows else {}
    for behaviour in seen.values():
        usual |= behaviour
    if other_types := {life.sightings[0].instance.type for life in lives if not life.existed} - {group.types[0]}:
        notes.append(f"that {group.name} launched {', '.join(sorted(other_types))}: the model launches its first type")
    boots = [
        filled(instance=not life.existed and life.id in named and life.id)
        | {key: value for key, value in seen[life.id].items() if value != usual.get(key)}
        for life in lives
        if not life.was_up and not (life.existed and life.sightings[0].instance.set_aside)
    ]
    while boots and not boots[-1]:
        boots.pop()
    usual = {key: value for key, value in usual.items() if value or key == "devices"}
    return {key: value for key, value in usual.items() if value != _DEFAULTS.get(key)} | filled(boots=boots)


def unseen_groups(groups: Sequence[Group], history: History) -> list[str]:
    """List the groups of which no Node showed its devices, so that the prediction stands in for them."""
    seen = {life.group for life in history.instances.values() if "devices" in _observed(life)}
    return [group.name for group in groups if group.name not in seen]


def _predicted(row: Json) -> Object:
    offered = {name: parse_quantity(name, value) for name, value in get_str_map(row, "allocatable").items()}
    taints = []
    for text in get_strs(row, "taints"):
        pair, _, effect = text.rpartition(":")
        key, _, value = pair.partition("=")
        if not well_known.is_startup_taint(key):
            taints.append(filled(key=key, value=value, effect=effect))
    return filled(
        devices={name: count for name, count in offered.items() if may_be_device(name)},
        allocatable=quantities({name: count for name, count in offered.items() if not may_be_device(name)}),
        labels=_own_labels(get_str_map(row, "labels")),
        taints=taints,
    )


def _own_labels(labels: Json) -> dict[str, str]:
    return {key: get_str(labels, key) for key in labels if key not in _SET_BY_THE_MODEL}


def _observed(life: InstanceLife) -> Object:
    """Return what the capture shows of one instance. What it had no time to show is left out."""
    joined = [(sighting, sighting.node) for sighting in life.sightings if sighting.node]
    failed = any(sighting.state == NodeState.UNHEALTHY for sighting in life.sightings)
    if not joined:
        return {"joinsAfter": _NEVER} if failed else {}
    first, last = joined[0][1], joined[-1][0]
    joined_at = first.created or joined[0][0].at
    # A Node that was up before the capture may have registered again, or been marked as usable, long after its boot.
    found: Object = dict(_DEFAULTS) if life.was_up else {}
    if not life.was_up and life.sightings[0].instance.launched and joined_at >= life.launched:
        found["joinsAfter"] = duration(joined_at - life.launched)
    working = [(sighting, node) for sighting, node in joined if sighting.devices or node.devices]
    hardware = bundled().types.get(last.instance.type)
    if working:
        found["devices"] = working[0][0].devices
        found |= filled(slices=slices_of(working[0][1].devices))
        if not life.was_up:
            found["pluginAfter"] = duration(_usable_at(working[0][1], working[0][0].at) - joined_at - READY_AFTER)
    elif hardware and not hardware.devices:
        found["devices"] = {}
    elif failed and well_known.USABLE not in joined[-1][1].annotations:
        found["pluginAfter"] = _NEVER
    else:
        return found
    settled = [(sighting, node) for sighting, node in working if sighting.state != NodeState.STARTING]
    if not settled and not failed and working:
        return found
    sighting, node = settled[0] if settled else joined[-1]
    return found | {
        "allocatable": quantities({name: n for name, n in node.allocatable.items() if not may_be_device(name)}),
        "labels": _own_labels(node.labels),
        "taints": taint_objects(taint for taint in node.taints if not taint.key.startswith(_PASSING_TAINTS)),
        "daemons": _daemons(last.daemons if failed else sighting.daemons),
    }


def _usable_at(node: Node, seen: datetime) -> datetime:
    """Return when the node first had its devices: when it was seen with them, unless it is marked as usable earlier."""
    with suppress(InputError):
        return min(get_time(node.annotations, well_known.USABLE) or seen, seen)
    return seen


def _daemons(pods: Sequence[Pod]) -> dict[str, str]:
    def fares(pod: Pod) -> str:
        crashes = any(container.waiting == "CrashLoopBackOff" for container in pod.containers)
        return "well" if pod.ready else "crashing" if crashes else "waiting"

    return {f"{pod.namespace}/{pod.owner.name}": fares(pod) for pod in pods if pod.owner}
