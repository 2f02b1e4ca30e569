"""Writes a scenario's folder from a capture, and runs it once to state expectations that hold."""

import json
import math
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml

from gpuscaler.aws.catalogue import bundled
from gpuscaler.errors import InputError
from gpuscaler.kube import kinds
from gpuscaler.kube.state_format import KEY
from gpuscaler.kube.state_store import state_name
from gpuscaler.model.actions import Launch
from gpuscaler.model.formatting import abbreviate, duration, pluralize
from gpuscaler.model.group import Group
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import NAMESPACE
from gpuscaler.offline.dump import ClusterDump
from gpuscaler.offline.recording import Recording
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.parsing.text import one_line
from gpuscaler.predict.learning import plugin_digest
from gpuscaler.sim.api_server import Object
from gpuscaler.sim.convert.account import account_outputs
from gpuscaler.sim.convert.dra import objects_at_start, without_claims_of_waiting_pods
from gpuscaler.sim.convert.history import History
from gpuscaler.sim.convert.machines import machine_of, unseen_groups
from gpuscaler.sim.convert.objects import (
    filled,
    kube_object,
    node_object,
    orders,
    other_objects,
    our_namespace,
    pod_object,
)
from gpuscaler.sim.convert.omissions import differences, later_changes
from gpuscaler.sim.convert.steps import Happening, happenings
from gpuscaler.sim.scenario import Replayed, replay
from gpuscaler.sim.scenario_files import FILE, MAX_DURATION

_AFTERMATH = timedelta(minutes=3)
"""How long the scenario goes on after the last recording, so that what was launched then can start."""
_SLACK = 1.1
"""How far the bounds on cost and wait lie above what the scenario came to."""
_MOST_LISTED = 20
_OF_ONE_PROCESS = {"lease", "finished", "quiet", "plan_digest", "intents", "posted_events", "failing_calls"}


def write_scenario(recordings: Sequence[Recording], folder: Path, settings_file: str | None) -> list[str]:
    """Write the scenario into an empty folder, and return what it does not carry over.

    `settings_file` is the path from the folder to the team's settings. Without it, the recorded ones are written.
    """
    history, notes = History(recordings), list[str]()
    span = timedelta(minutes=math.ceil((recordings[-1].snapshot.now - history.start) / timedelta(minutes=1)))
    if span + _AFTERMATH > MAX_DURATION:
        raise InputError(f"the recordings span {duration(span)}, and a scenario at most {duration(MAX_DURATION)}")
    first = _first_snapshot(history, notes)
    world = _write_world(history, first, folder, notes)
    if not settings_file:
        recorded = {"version": 1} | json.loads(recordings[0].settings.as_json())
        _save(folder / "settings.yaml", "# The recorded settings.\n" + yaml.safe_dump(recorded, sort_keys=False))
    groups = list(first.account.groups)
    known = {group.name for group in groups}
    found = [
        happening
        for happening in happenings(history, groups)
        if happening.at <= history.start + span + _AFTERMATH and known.issuperset(happening.step.get("resize", ()))
    ]
    named = set(re.findall(r"[\w-]+", json.dumps([step for _, step in found if "apply" not in step])))
    scenario = filled(
        version=1,
        about=f"From {pluralize(len(recordings), 'recording')} of {rfc3339(history.start)} and after.",
        start=history.start,
        duration=duration(span + _AFTERMATH),
        settings=settings_file or "settings.yaml",
        world=world,
        machines=filled(**{group.name: machine_of(group, history, named, notes) for group in groups}),
        steps=_write_steps(found, history, folder),
    )
    if unseen := unseen_groups(groups, history):
        notes.append(
            f"what nodes of {abbreviate(unseen, 10)} offer: none was seen working, so `machines` has the prediction"
        )
    notes += later_changes(history)
    _write(folder / FILE, [scenario])
    as_recorded = replay(folder, recordings[0].settings)
    notes += _other_launches(history, as_recorded)
    result = replay(folder) if settings_file else as_recorded
    if result.failures:
        raise InputError(f"the scenario made from this capture does not run: {result.failures[0]}")
    comment = (
        "\n".join(["Not carried over from the capture:", *(f"- {one_line(note, 1000)}" for note in notes)])
        if notes
        else ""
    )
    _write(folder / FILE, [scenario | {"expect": _expectations(result)}], comment)
    return notes


def _first_snapshot(history: History, notes: list[str]) -> Snapshot:
    """Return the first snapshot with every group that can be modelled, less what is ending or has yet to start."""
    snapshot = history.recordings[0].snapshot
    groups: dict[str, Group] = {}
    for recording in history.recordings:
        for group in recording.snapshot.account.groups:
            lives = (history.instances.get(instance.id) for instance in group.instances)
            # An instance's market needs no word of its own where it is its group's.
            instances = tuple(
                replace(instance, spot=None) if instance.spot == group.spot and not group.mixes_markets else instance
                for instance in (life.sightings[0].instance for life in lives if life and life.existed)
            )
            desired = recording.snapshot.state.as_intended(group, recording.snapshot.now).desired
            groups.setdefault(group.name, replace(group, instances=instances, desired=desired))
    for group in list(groups.values()):
        if not group.types or group.types[0] not in bundled().types or not group.zones:
            notes.append(f"group {group.name}: {group.unknown_because or 'its hardware or its zones are not known'}")
            del groups[group.name]
    up = {life.id for life in history.instances.values() if life.was_up}
    absent = {name for name, instance in history.node_names.items() if instance not in up}
    nodes = tuple(node for node in snapshot.cluster.nodes if node.name not in absent)
    pods = tuple(
        replace(pod, node="", phase="Pending", ready=False, ready_changed=None) if pod.node in absent else pod
        for pod in snapshot.cluster.pods
        if not (pod.node in absent and (pod.is_daemon or pod.finished or pod.deleting))
        and (pod.node or not (pod.finished or pod.deleting))
    )
    cluster = without_claims_of_waiting_pods(replace(snapshot.cluster, nodes=nodes, pods=pods))
    return replace(snapshot, cluster=cluster, account=replace(snapshot.account, groups=tuple(groups.values())))


def _write_world(history: History, first: Snapshot, folder: Path, notes: list[str]) -> list[str]:
    cluster, settings = first.cluster, history.recordings[0].settings
    seen = [each for recording in history.recordings for each in recording.snapshot.account.reservations.values()]
    # A reservation counts its instances only while it is open.
    reservations = {each.id: each for each in sorted(seen, key=lambda each: each.total)}
    notes += [f"the size of {each}: it was not open" for each in reservations.values() if not each.total]
    zones = {instance.id: instance.zone for group in first.account.groups for instance in group.instances}
    files = filled(
        account=account_outputs(first.account, reservations.values()),
        cluster=our_namespace(orders(cluster)) + other_objects(cluster) + objects_at_start(cluster),
        nodes=[node_object(node, zones.get(node.instance, "")) for node in cluster.nodes],
        pods=[_pod_at_start(pod) for pod in cluster.pods],
    )
    names = [f"{name}.yaml" for name in files]
    for name, documents in zip(names, files.values(), strict=True):
        _write(folder / name, documents)
    written = ClusterDump(folder / name for name in names).snapshot(settings, first.now)
    notes += differences(first, written)
    if state := _state(history, first, written):
        data = {KEY: json.dumps(state, indent=1) + "\n"}
        stored = kube_object(kinds.CONFIG_MAP, f"{NAMESPACE}/{state_name(settings.dry_run)}", data=data)
        _write(folder / "state.yaml", [stored], "What gpuscaler remembered: prices, quotas, backoffs and breakers.")
        names.append("state.yaml")
    return names


def _pod_at_start(pod: Pod) -> Object:
    item = pod_object(pod, bound=bool(pod.node))
    return item | {"metadata": item["metadata"] | filled(creationTimestamp=pod.created)}


def _state(history: History, first: Snapshot, written: Snapshot) -> Object:
    """Return the first state with every fact that was ever known, and with the digests that the written files give."""
    known = (each.snapshot.state.facts.items() for each in reversed(history.recordings))
    facts = {key: fact for items in known for key, fact in items if fact.value is not None}
    text = first.state.but(facts=facts).model_dump_json(by_alias=True, exclude_defaults=True, exclude=_OF_ONE_PROCESS)
    revisions = {group.name: group.revision for group in written.account.groups}
    digests = {group.revision: revisions.get(group.name, "") for group in first.account.groups}
    digests[plugin_digest(first.cluster)] = plugin_digest(written.cluster)
    for old, new in digests.items():
        text = text.replace(f'"{old}"', f'"{new}"') if old else text
    state: Object = json.loads(text)
    return state and {"version": 1} | state


def _write_steps(found: Sequence[Happening], history: History, folder: Path) -> list[Object]:
    steps = []
    for number, (at, step) in enumerate(found, 1):
        if objects := step.get("apply"):
            name = f"steps/{number:03}-{objects[0]['kind'].lower()}.yaml"
            _write(folder / name, objects)
            step = {"apply": name}
        elif event := step.get("event"):
            name = f"steps/{number:03}-notice.json"
            _save(folder / name, json.dumps(event, indent=2) + "\n")
            step = {"event": name}
        steps.append({"at": duration(at - history.start)} | step)
    return steps


def _other_launches(history: History, result: Replayed) -> list[str]:
    """Say so if, under the recorded settings, the scenario launches other nodes than the capture shows or asks for."""
    seen = Counter(life.group for life in history.instances.values() if not life.existed)
    last = history.recordings[-1]
    most = seen + Counter({group.name: group.undelivered for group in last.snapshot.account.groups})
    for at, action in history.actions():
        if at == last.snapshot.now and action.get("kind") == Launch.kind:
            most[action["group"]] += action["count"]
    if seen <= Counter(result.launched) <= most:
        return []
    return [f"the launches: the capture shows {dict(seen)}, and the scenario makes {result.launched}"]


def _expectations(result: Replayed) -> Object:
    expected: Object = {"launched": result.launched, "nodes": result.nodes}
    waited = {wait.pod for wait in result.waits}
    expected |= filled(running=sorted(waited.intersection(result.running))[:_MOST_LISTED])
    if not result.bill.unpriced:
        expected["maxCost"] = math.ceil(result.bill.dollars * _SLACK * 100) / 100
    if result.waits:
        expected["maxWait"] = duration(timedelta(seconds=math.ceil(result.waits[0].span.total_seconds() * _SLACK)))
    return expected


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _write(path: Path, documents: Sequence[Object], comment: str = "") -> None:
    plain = json.loads(json.dumps(documents))
    text = yaml.dump_all(plain, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=116, allow_unicode=True)
    lines = [
        line for paragraph in comment.splitlines() for line in textwrap.wrap(paragraph, 116, subsequent_indent="  ")
    ]
    _save(path, "".join(f"# {line}\n" for line in lines) + text)


def _save(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
