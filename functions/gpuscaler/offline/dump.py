"""Reads saved kubectl and AWS CLI output, recognised by its content, with the parsers that live replies use."""

import base64
import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from gpuscaler.aws.groups import build_account, opted_in
from gpuscaler.aws.replies import Replies
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import DRA, KINDS, NODE, POD, Resource, api_group_of
from gpuscaler.kube.manifests import Workload, is_applied
from gpuscaler.kube.state_format import parse_state
from gpuscaler.kube.state_store import state_name
from gpuscaler.kube.workloads import BUILT_IN, workload_kind
from gpuscaler.model.plan import Finding
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Cluster, Snapshot, Unreadable
from gpuscaler.model.state import State
from gpuscaler.model.well_known import NAMESPACE
from gpuscaler.offline.outputs import AWS_LISTS, TOKEN, outputs
from gpuscaler.offline.recording import MARK, Recording, parse_recording
from gpuscaler.offline.spot_prices import spot_price, with_spot_prices
from gpuscaler.offline.what_if import MAX_MANIFEST_PODS, Manifest, what_if
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str
from gpuscaler.parsing.text import MAX_DEPTH, TOO_DEEP, chunks, decode, one_line

MAX_FILE_BYTES = 1024 * 2**20
STANDARD_INPUT = Path("-")

_KIND_NAMES = tuple(kind.name for kind in (*KINDS, *BUILT_IN))
_SPELLINGS = {name.lower() + ending: name for name in _KIND_NAMES for ending in ("", "s")}
_FILTERED = "save the whole output, without --query, jq or jsonpath"
_NO_DRA = (
    "the files hold no DeviceClass or ResourceSlice; "
    f"add the output of kubectl get {','.join(kind.plural for kind in DRA)} -A -o json"
)
_NEEDED_KEYS = {
    "AutoScalingGroups": ("AutoScalingGroupName", "AvailabilityZones"),
    "Reservations": ("InstanceId", "LaunchTime"),
    "Activities": ("AutoScalingGroupName", "StartTime", "StatusCode"),
    "CapacityReservations": ("CapacityReservationId", "InstanceType", "State"),
    "InstanceRefreshes": ("AutoScalingGroupName", "Status"),
    "Images": ("ImageId", "Architecture"),
    "AvailabilityZones": ("ZoneName", "ZoneId"),
    "SpotPriceHistory": ("ProductDescription",),
    "nodegroup": ("nodegroupName",),
}
"""AWS gives these to every item, so an output in which no item has one was filtered."""
_LAST_KEYS = {
    "AutoScalingGroups": ("MinSize", "Tags"),
    "LaunchTemplateVersions": ("LaunchTemplateData", "VersionNumber"),
}
"""YAML that stops at the end of a line is still valid, so a cut shows only in what its last item lacks."""


def input_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a file or a pipe until just past the limit, which is enough for `decode` to refuse it."""
    try:
        if path == STANDARD_INPUT:
            return b"".join(chunks(cast("BufferedIOBase", sys.stdin.buffer), limit))
        if path.is_file() and path.stat().st_size > limit:
            raise InputError(f"it is larger than the limit of {limit // 1024:,} KiB")
        with path.open("rb") as file:
            return file.read() if path.is_file() else b"".join(chunks(file, limit))
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read") from None


class ClusterDump:
    """The Kubernetes objects, AWS replies and recording that a set of saved files holds."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._objects: dict[tuple[str, str, str, str], Json] = {}
        self._aws: dict[str, dict[str, Json]] = {key: {} for key in AWS_LISTS}
        self._lists_instances = False
        self._unreadable: list[Unreadable] = []
        self._manifests: dict[tuple[str, str, str, str], Json] = {}
        self._generated: Counter[tuple[str, str, str, str]] = Counter()
        self._manifest_pods = 0
        self.recording: Recording | None = None
        for path in paths:
            name = input_name(path)
            try:
                self.add_text(decode(read_bytes(path, MAX_FILE_BYTES), MAX_FILE_BYTES))
            except InputError as error:
                raise InputError(f"{name}: {one_line(str(error))}") from None
            except RecursionError:
                raise InputError(f"{name}: {TOO_DEEP}") from None
            except MemoryError:
                raise InputError(f"{name}: it is too large for the memory that this process may use") from None

    def add_text(self, content: str) -> None:
        is_empty = True
        for output in outputs(content):
            self.add(output)
            is_empty = False
        if is_empty:
            raise InputError("it is empty")

    def add(self, document: Any, depth: int = 0, following: Any = None) -> None:
        """Add one output. In an array, such as the pages of `--output yaml-stream`, `following` is the next element."""
        if isinstance(document, list) and depth < 2:
            for element, after in zip(document, [*document[1:], None], strict=False):
                self.add(element, depth + 1, after)
        elif not isinstance(document, dict):
            raise InputError(f"it is not the JSON or YAML output of kubectl or the AWS CLI; {_FILTERED}")
        elif MARK in document:
            if self.recording:
                raise InputError("it is a second recording; a plan is of one moment")
            self.recording = parse_recording(document)
        elif "AutoScalingGroupName" not in document and (keys := [key for key in AWS_LISTS if key in document]):
            for key in keys:
                _require_last_page(key, document, following)
                self._add_aws(key, document)
            if rest := {key: document[key] for key in document if key not in (*keys, TOKEN, "ResponseMetadata")}:
                self._add_kubernetes(rest, depth)
        else:
            self._add_kubernetes(document, depth)

    def _add_kubernetes(self, document: Json, depth: int) -> None:
        if "items" in document and get_str(document, "kind", "List").endswith("List"):
            self._add_list(document, depth)
        elif get_str(document, "kind") == "Status":
            raise InputError(f"it is an error from the API server: {get_str(document, 'message')}")
        elif get_str(document, "kind") and ("metadata" in document or _is_unnamed_manifest(document)):
            _require_whole(document)
            self._add_object(get_str(document, "kind"), document.get("apiVersion"), document)
        elif "apiVersion" in document and ("kind" not in document or document["kind"] in _KIND_NAMES):
            raise InputError("it is cut short (truncated): an object has no kind or no metadata")
        elif "apiVersion" not in document:
            shown = ", ".join(key for key in list(document)[:4] if key.isidentifier() and len(key) < 32)
            raise InputError(
                f"it is not output of kubectl or the AWS CLI that gpuscaler reads (its keys: {shown}); {_FILTERED}"
            )
        else:
            _require_spelling(get_str(document, "kind"))

    def listed(self, resource: Resource, namespace: str = "") -> list[Json]:
        """Return a resource's objects as the files hold them. Manifests of pods are not among them."""
        wanted = resource.api_group, resource.name
        return [item for key, item in self._objects.items() if key[:2] == wanted and namespace in ("", key[2])]

    def why_absent(self, resource: Resource) -> str:
        return f"is not in the files; add --live, or the output of kubectl get {resource.plural} -A -o json"

    def objects(self, kind: Resource) -> list[Json]:
        """Return a kind's objects, with the pods that the controllers of the built-in workloads would submit."""
        if kind is not POD:
            return self.listed(kind)
        pods = {key[2:]: item for key, item in self._objects.items() if key[:2] == ("", "Pod")}
        for api_group, name, item in self.manifests():
            row = workload_kind(name, api_group)
            if row and row in BUILT_IN and not (workload := Workload(row, item)).is_suspended:
                for pod in (pod for pod_set in workload.pod_sets() for pod in workload.pods(pod_set)):
                    pods.setdefault((workload.namespace, pod["metadata"]["name"]), pod)
        return list(pods.values())

    def manifests(self, applied: bool = False) -> list[Manifest]:
        """Return the objects that are not applied yet. With `applied`, add those that no controller made."""
        found = {key: item for key, item in self._objects.items() if applied and key[1] != "Pod"}
        found = {key: item for key, item in found.items() if not item["metadata"].get("ownerReferences")}
        return [Manifest(*key[:2], item) for key, item in sorted((found | self._manifests).items())]

    def drop_manifests(self) -> list[str]:
        """Add no pods for the manifests from now on. Return the names of the workloads among them."""
        dropped, self._manifests = self._manifests, {}
        return [f"{kind} {namespace}/{name}" for group, kind, namespace, name in dropped if workload_kind(kind, group)]

    def holds_a_cluster(self) -> bool:
        """Tell whether the files hold saved state, and not only manifests."""
        return bool(self.recording or any(self._aws.values()) or self.listed(POD) or self.listed(NODE))

    def other_objects(self) -> list[tuple[str, Json]]:
        """Return the objects that gpuscaler does not read, each with its kind."""
        known = {(kind.api_group, kind.name) for kind in KINDS}
        others = ((key, item) for key, item in self._objects.items() if key[:2] not in known)
        return [
            (key[1], item) for key, item in others if is_applied(item) or workload_kind(key[1], key[0]) not in BUILT_IN
        ]

    def aws(self, key: str) -> list[Json]:
        return list(self._aws[key].values())

    def describe(self, replies: Replies) -> None:
        """Add the saved reservations, images and zones, to which groups refer."""
        replies.reservations = self.aws("CapacityReservations")
        replies.images, replies.zones = self.aws("Images"), self.aws("AvailabilityZones")

    def snapshot(self, settings: Settings, now: datetime) -> Snapshot:
        return self.snapshot_and_findings(settings, now)[0]

    def snapshot_and_findings(self, settings: Settings, now: datetime) -> tuple[Snapshot, list[Finding]]:
        """Return the snapshot as if the manifests were applied, and the findings about them."""
        cluster = ClusterBuilder()
        for kind in KINDS:
            cluster.add(kind, self.listed(kind))
        existing = (*cluster.parsed(POD), *(self.recording.snapshot.cluster.pods if self.recording else ()))
        made = what_if(self.manifests(), existing, self)
        cluster.add(POD, made.pods)
        if self.recording:
            # With manifests beside it, a recording answers "what would this have launched?"
            recorded = self.recording.snapshot
            recorded = replace(recorded, state=with_spot_prices(recorded.state, self.aws("SpotPriceHistory"), now))
            snapshot = replace(recorded, now=now, cluster=_with_manifests(recorded.cluster, cluster.build()))
            return made.without_replaced_pods(snapshot), made.findings
        # A manifest may bring its own claim or template, which says nothing of what the cluster has.
        shows_dra = any(is_applied(item) or not kind.namespaced for kind in DRA for item in self.listed(kind))
        if not shows_dra and (cluster.has_dra_driver() or any(pod.names_dra for pod in cluster.parsed(POD))):
            cluster.go_without_dra(_NO_DRA)
        replies = Replies(
            groups=opted_in(self.aws("AutoScalingGroups"), settings.cluster),
            templates=self.aws("LaunchTemplateVersions"),
            instances=self.aws("Reservations"),
            lists_instances=self._lists_instances,
            node_groups=self.aws("nodegroup"),
            activities=self.aws("Activities"),
            refreshes=self.aws("InstanceRefreshes"),
        )
        self.describe(replies)
        stored = self._objects.get(("", "ConfigMap", NAMESPACE, state_name(settings.dry_run)))
        try:
            state = parse_state(stored, now) if stored else State()
        except UnavailableError as error:
            raise InputError(str(error)) from None
        built = cluster.build()
        built = replace(built, unreadable=(*built.unreadable, *self._unreadable))
        state = with_spot_prices(state, self.aws("SpotPriceHistory"), now)
        return made.without_replaced_pods(Snapshot(now, built, build_account(replies, {}), state)), made.findings

    def _add_list(self, document: Json, depth: int) -> None:
        kind = get_str(document, "kind")
        if not kind:
            raise InputError("it is cut short (truncated): the list ends before its kind")
        if get_str(get_map(document, "metadata"), "continue"):
            raise InputError("it is cut short (truncated): it is one page of a longer list; save it with kubectl get")
        if depth > MAX_DEPTH or not isinstance(document["items"], list | None):
            raise InputError("its items are not a list of objects")
        for number, item in enumerate(document["items"] or (), 1):
            if isinstance(item, dict) and str(item.get("kind")).endswith("List") and "items" in item:
                self._add_list(item, depth + 1)
            elif isinstance(item, dict) and (item.get("kind") or kind != "List"):
                api_version = item.get("apiVersion") or (kind != "List" and document.get("apiVersion"))
                self._add_object(str(item.get("kind") or kind.removesuffix("List")), api_version, item)
            else:
                self._unreadable.append(Unreadable("List", f"item {number}", "it is not an object with a kind"))

    def _add_object(self, kind: str, api_version: object, item: Json) -> None:
        _require_spelling(kind)
        metadata = item.get("metadata")
        if not isinstance(metadata, dict):
            item, metadata = {**item, "metadata": {}}, {}
        name = str(metadata.get("name") or metadata.get("generateName") or f"?{len(self._objects)}")
        key = api_group_of(kind, api_version), kind, str(metadata.get("namespace") or "default"), name
        is_manifest = not metadata.get("uid") and (kind != "Pod" or not item.get("status"))
        if is_manifest and not metadata.get("name") and metadata.get("generateName"):
            # Each manifest with a generateName makes an object of its own.
            self._generated[key] += 1
            if (number := self._generated[key]) > 1:
                key = *key[:3], f"{name.rstrip('-')}-{number}-"
                item = {**item, "metadata": {**metadata, "generateName": key[3]}}
        if is_manifest:
            self._count_pods(key, item)
            _keep(self._manifests, key, item)
        if not is_manifest or kind != "Pod":
            _keep(self._objects, key, item)

    def _count_pods(self, key: tuple[str, str, str, str], manifest: Json) -> None:
        """Refuse a workload that is malformed or too large, while it is known which file holds it."""
        try:
            if row := workload_kind(key[1], key[0]):
                self._manifest_pods += sum(pod_set.count for pod_set in Workload(row, manifest).pod_sets())
            if self._manifest_pods > MAX_MANIFEST_PODS:
                raise InputError(f"the manifests make more than the limit of {MAX_MANIFEST_PODS:,} pods")
        except InputError as error:
            raise InputError(f"{key[1]} {key[3]}: {error}") from None

    def _add_aws(self, key: str, document: Json) -> None:
        items = [get_map(document, key)] if key == "nodegroup" else get_maps(document, key)
        if items and (lacking := [name for name in _LAST_KEYS.get(key, ()) if name not in items[-1]]):
            raise InputError(
                f"it is cut short (truncated) or filtered: the last of its {key} has no {lacking[0]}; {_FILTERED}"
            )
        if key == "Reservations":
            _require_keys(key, items, ("Instances",))
            self._lists_instances = True
            items = [instance for reservation in items for instance in get_maps(reservation, "Instances")]
        if key == "LaunchTemplateVersions":
            items = list(map(_with_encoded_user_data, items))
        if key == "AutoScalingGroups":
            _require_keys(key, [group for group in items if group.get("DesiredCapacity")], ("Instances",))
        _require_keys(key, items, _NEEDED_KEYS.get(key, ()))
        for item in items:
            if key == "SpotPriceHistory":
                spot_price(item)
            identity = repr([str(item.get(name))[:300] for name in AWS_LISTS[key]])
            other = self._aws[key].setdefault(identity, item)
            if other is not item and other != item:
                self._aws[key][identity] = max(other, item, key=_fullness)


def _keep(objects: dict[tuple[str, str, str, str], Json], key: tuple[str, str, str, str], item: Json) -> None:
    other = objects.setdefault(key, item)
    if other is not item and other != item:
        objects[key] = max(other, item, key=_recency)


def _with_manifests(recorded: Cluster, new: Cluster) -> Cluster:
    """Add to a recorded cluster the pods that it lacks, and what their claims refer to."""

    def joined(old: tuple[Any, ...], added: tuple[Any, ...], name: str = "key") -> tuple[Any, ...]:
        known = {getattr(each, name) for each in old}
        return old + tuple(each for each in added if getattr(each, name) not in known)

    return replace(
        recorded,
        pods=joined(recorded.pods, new.pods),
        device_classes=joined(recorded.device_classes, new.device_classes, "name"),
        resource_claims=joined(recorded.resource_claims, new.resource_claims),
        claim_templates=joined(new.claim_templates, recorded.claim_templates),
        unreadable=(*recorded.unreadable, *new.unreadable),
    )


def _with_encoded_user_data(version: Json) -> Json:
    """Turn `UserDataText`, in which a person can read and edit a template's user data, into EC2's `UserData`."""
    data = version.get("LaunchTemplateData")
    if not isinstance(data, dict) or "UserDataText" not in data:
        return version
    encoded = base64.b64encode(get_str(data, "UserDataText").encode(errors="replace")).decode()
    return {**version, "LaunchTemplateData": data | {"UserData": encoded}}


def _require_last_page(key: str, page: Json, following: Any) -> None:
    """Refuse a page of an AWS list unless it is the last, or the next page follows it.

    Activities and spot prices are exempt: they come newest first, and only the latest are needed.
    """
    if not page.get(TOKEN) or key in ("Activities", "SpotPriceHistory"):
        return
    if isinstance(following, dict) and key in following:
        # Templates and refreshes are listed for one owner at a time, so another owner's list is not the next page.
        owner = {"LaunchTemplateVersions": "LaunchTemplateId", "InstanceRefreshes": "AutoScalingGroupName"}.get(key)
        ends = [*get_maps(page, key)[-1:], *get_maps(following, key)[:1]]
        if not owner or len({get_str(item, owner) for item in ends}) < 2:
            return
    raise InputError(
        f"it is cut short (truncated): its {key} are one page of a longer list; "
        "leave out --max-items, --max-results and --no-paginate"
    )


def _require_keys(key: str, items: Sequence[Json], names: Iterable[str]) -> None:
    for name in names:
        if items and not any(name in item for item in items):
            raise InputError(f"its {key} have no {name}; {_FILTERED}")


def _is_unnamed_manifest(document: Json) -> bool:
    return "apiVersion" in document and "spec" in document and document["kind"] not in _KIND_NAMES


@lru_cache(maxsize=256)
def _require_spelling(kind: str) -> None:
    if (spelling := _SPELLINGS.get(kind.strip().lower(), kind)) != kind:
        raise InputError(f"an object has the kind {kind!r}, which Kubernetes does not know; write {spelling}")


def _require_whole(item: Json) -> None:
    """Refuse a Pod or Node that is cut short. The API server gives both a spec and, last of all, a status."""
    if item["kind"] in ("Pod", "Node") and (not item.get("status") if is_applied(item) else "spec" not in item):
        raise InputError(f"it is cut short (truncated): a {item['kind']} in it has no spec or no status")


def _recency(item: Json) -> tuple[bool, int, bool, str]:
    """Rank copies of an object, the latest highest. Ties are broken, so that the order of the files never matters."""
    version = str(item["metadata"].get("resourceVersion", ""))
    bound = isinstance(spec := item.get("spec"), dict) and bool(spec.get("nodeName"))
    return is_applied(item), int(version) if version.isdecimal() and len(version) < 30 else 0, bound, _text(item)


def _fullness(item: Json) -> tuple[int, int, str]:
    """Rank copies of an AWS item, which are not dated, by capacity. The largest cannot cause a second launch."""
    desired = item.get("DesiredCapacity")
    return desired if isinstance(desired, int) else 0, len(_text(item)), _text(item)


def _text(item: Json) -> str:
    return json.dumps(item, sort_keys=True)
