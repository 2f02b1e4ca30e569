"""Replaces the names in recordings, consistently, so that they can go into a public bug report.

Every word is replaced unless kept_words.txt or the catalogue has it. Those are the only words that can change a
decision or are stored keys, so labels still match their selectors, and no list of the fields that hold names is needed.
The code recognises some words by a capitalised part, as in OutOfcpu and DiskPressure, so those parts are kept too.
Short numbers are kept, unless several in a row could be an address, an account id or a phone number.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gpuscaler.aws.catalogue import BUNDLED
from gpuscaler.decide.pipeline import decide
from gpuscaler.decide.placement.pod_classes import PodClass
from gpuscaler.decide.scale_up.request_usage import pod_digest
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group
from gpuscaler.model.own_tags import mark_for, own_tags
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Cluster, Snapshot
from gpuscaler.model.state import State
from gpuscaler.model.well_known import OTHER_REMOVAL_TAINTS, OWN_TAGS_TAG, RESOURCE_TAG
from gpuscaler.model.why import Why
from gpuscaler.offline.recording import Recording, parse_recording
from gpuscaler.parsing.fields import Json
from gpuscaler.predict.gpus import FAMILIES
from gpuscaler.predict.learning import plugin_digest
from gpuscaler.release import release
from gpuscaler.schedule.scheduler_state import SchedulerState

KEPT_WORDS = Path(__file__).with_name("kept_words.txt")
"""Written by `make generate`."""

WORD = re.compile(r"[^\W_]+")
_LONG_DIGITS = 7
_NUMBER = re.compile(r"[0-9]{1,6}([A-Za-z]{1,2}|[hms]([0-9]{1,6}[hms])+)?|[0-9]{1,11}([KM]i|m)|0[xX][0-9A-Fa-f]{8}")
_LONG_NUMBER = re.compile(rf"\b[0-9]{{{_LONG_DIGITS},19}}\b")
_DURATION = re.compile(r"-?P(?=.)(\d{1,6}[YD])*(T([\d.]+[HMS])+)?")
_TOKEN = re.compile(
    r"""(?P<time>\d{4}-\d\d-\d\dT\d\d:[\d:.]+(?:Z|[-+]\d\d:?\d\d))
    | (?P<amount>\b(?:quantity|semver)\(\s*['"]v?\d+(?:\.\d+){0,2}(?:[kmgtpe]i?)?['"])
    | (?<![^\W_]) (?:
        (?P<ipv6>(?=[0-9a-f:]{0,40}::|(?:[0-9a-f]{1,4}:){5}) (?:[0-9a-f]{0,4}:){2,8} [0-9a-f]{0,4} (?:\.\d{1,3}){0,3})
        | (?P<numbers>\d{1,6} (?:[-._ ()]{1,3}\d{1,6})+)
    ) (?![^\W_])
    | [^\W_]+""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_ADDRESS = re.compile(r"0\.0\.0\.0|\d+\.\d+")
"""The wildcard address of a host port, or a decimal fraction such as a price."""
_REGION_WORDS = "af ap ca cn eu il me mx sa us gov central east west north south northeast northwest southeast"
_CEL_WORDS = """
    device driver attributes capacity allowMultipleAllocations true false null in has size all exists one map filter
    cel bind optional of none ofNonZeroValue or orValue hasValue value optMap optFlatMap type dyn bool int uint double
    string bytes list contains startsWith endsWith matches charAt indexOf lastIndexOf lowerAscii upperAscii replace
    split join substring trim format strings quote reverse quantity isQuantity compareTo isGreaterThan isLessThan sign
    add sub isInteger asInteger asApproximateFloat semver isSemver major minor patch sum min max isSorted find findAll
    sets equivalent intersects
"""
"""The names of CEL and its libraries, without which a device selector would not compile."""
_AMOUNT = re.compile(r"[0-9]+(\.[0-9]+){0,2}([kMGTPE]i?|Ki|m)?")
_SHORTEST_PART = 4
_PROSE = ("message", "priceStandIn")


class Anonymizer:
    """Replaces each word with the same placeholder throughout one capture."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def recording(self, original: Recording) -> Recording:
        """Return the recording with its names replaced, and with its plan and name-based digests computed again."""
        document = replace(
            original,
            settings=_without_globs(original),
            snapshot=_with_named_groups(original.snapshot),
            plan={},
            release="",
        ).document()
        # Long numbers get their placeholders in order, so that the operators Gt and Lt give the same answers.
        for number in sorted(set(_LONG_NUMBER.findall(json.dumps(document, ensure_ascii=False))), key=int):
            self._placeholder(number)
        settings = self._settings(document.pop("settings"))
        settings.pop("eventBus", None)  # No decision depends on it, and an ARN with placeholders may be no ARN.
        new = parse_recording(self._value(document) | {"settings": settings})
        groups = map(self._marked, original.snapshot.account.groups, new.snapshot.account.groups)
        account = replace(new.snapshot.account, groups=tuple(groups))
        snapshot = replace(new.snapshot, account=account, state=self._state(original.snapshot, new.snapshot))
        return replace(new, snapshot=snapshot, plan=plan_document(decide(snapshot, new.settings)), release=release())

    def decides_alike(self, original: Recording, new: Recording) -> bool:
        """Return whether today's code gives both recordings the same actions, verdicts and states, apart from names."""
        plan = plan_document(decide(original.snapshot, original.settings))
        return _outline(self._value(plan)) == _outline(new.plan)

    def _marked(self, before: Group, group: Group) -> Group:
        if not (ours := own_tags(before.tags)):
            return group
        is_stale = before.tags[OWN_TAGS_TAG] != mark_for(ours)
        mark = mark_for(self._value(ours) | ({"": ""} if is_stale else {}))
        return replace(group, tags=FrozenDict(group.tags | {OWN_TAGS_TAG: mark}))

    def _state(self, before: Snapshot, new: Snapshot) -> State:
        was, now = self._value(plugin_digest(before.cluster)), plugin_digest(new.cluster)
        learned = {
            name: learned.but(plugins=now) if learned.plugins == was else learned
            for name, learned in new.state.learned.items()
        }
        kinds = dict(zip(map(self._value, _kinds(before.cluster)), _kinds(new.cluster), strict=True))
        loads = {
            name: tuple(load.but(pods={kinds.get(key, key): n for key, n in load.pods.items()}) for load in many)
            for name, many in new.state.planned_pods.items()
        }
        uids = dict(zip(map(pod_digest, before.cluster.pods), map(pod_digest, new.cluster.pods), strict=True))
        requests = {
            self._value(name): progress.but(
                seen=tuple(sorted(uids[key] for key in progress.seen if key in uids)),
                groups=tuple(self._value(progress.groups)),
            )
            for name, progress in before.state.requests.items()
        }
        return new.state.but(learned=learned, planned_pods=loads, requests=requests, unsent={}, unposted={})

    def _settings(self, value: Any, key: str = "") -> Any:
        """Replace the names in settings, keeping schedules and the quantities of a headroom."""
        if key == "headroom" and isinstance(value, list):
            return [
                entry | {"requests": {self._value(name): amount for name, amount in entry["requests"].items()}}
                for entry in value
            ]
        if key == "disruptionBudgets" and isinstance(value, list):
            return [entry | {"groups": self._value(entry.get("groups", "*"))} for entry in value]
        if isinstance(value, dict):
            return {self._value(name): self._settings(inner, name) for name, inner in value.items()}
        return self._value(value)

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict) and "driver" in value and ("versions" in value or "capacity" in value):
            return self._device(value)
        if isinstance(value, dict):
            return {
                self._value(key): inner if _stays(key, value) else self._value(inner) for key, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._value(inner) for inner in value]
        if isinstance(value, str) and not _DURATION.fullmatch(value):
            return _TOKEN.sub(self._token, value)
        return value

    def _device(self, device: Json) -> Json:
        """Replace the names in a device, keeping the versions and quantities that selectors compare."""
        amounts = {
            field: {
                self._value(name): text if _AMOUNT.fullmatch(text) else self._value(text)
                for name, text in device.get(field, {}).items()
            }
            for field in ("versions", "capacity")
        }
        return {field: self._value(inner) for field, inner in device.items() if field not in amounts} | amounts

    def _token(self, found: re.Match[str]) -> str:
        """Replace a word, or every part of an address or of a long number that is written in parts."""
        text = found[0]
        if not found.lastgroup:
            return self._word(text)
        parts = WORD.findall(text)
        is_short = found["numbers"] and len(parts) < 4 and len("".join(parts)) < _LONG_DIGITS
        if found["time"] or found["amount"] or is_short or _NO_ADDRESS.fullmatch(text):
            return text
        return WORD.sub(lambda part: self._placeholder(part[0]), text)

    def _word(self, word: str) -> str:
        if word in _vocabulary() or _NUMBER.fullmatch(word):
            return word
        if found := _known_part().search(word):
            before, after = word[: found.start()], word[found.end() :]
            return (before and self._word(before)) + found[0] + (after and self._word(after))
        return self._placeholder(word)

    def _placeholder(self, word: str) -> str:
        number, is_long_number = len(self._names) + 1, word.isdecimal() and len(word) >= _LONG_DIGITS
        return self._names.setdefault(word, f"1{number:011}" if is_long_number else f"x{number:04}")


def _without_globs(recording: Recording) -> Settings:
    """Expand the settings' globs to one entry for each group, since part of a word would not match a placeholder."""
    settings = recording.settings
    if not settings.groups:
        return settings
    groups = {group.name: settings.for_group(group.name) for group in recording.snapshot.account.groups}
    return settings.model_copy(update={"groups": groups})


def _with_named_groups(snapshot: Snapshot) -> Snapshot:
    """Expand each capacity request's glob to the names of the groups that it matches."""
    names = [group.name for group in snapshot.account.groups]
    requests = tuple(
        replace(request, groups=tuple(filter(request.may_use, names))) if request.groups else request
        for request in snapshot.cluster.capacity_requests
    )
    return replace(snapshot, cluster=replace(snapshot.cluster, capacity_requests=requests))


def _kinds(cluster: Cluster) -> Iterator[str]:
    """Yield the digest of the pod class, as the state stores it, of each pod that may need a node."""
    scheduler_state = SchedulerState(cluster)
    for pod in cluster.pods:
        if not pod.is_daemon and not isinstance(resolved := scheduler_state.resolved(pod), Why):
            yield PodClass(resolved.requirements, pod.priority, None).digest


def _outline(plan: Json) -> Counter[tuple[str, ...]]:
    """Summarise a plan without its messages or the tags and annotations that it writes, some of which are digests."""
    return Counter(
        tuple(str(value) for key, value in row.items() if key not in _PROSE and isinstance(value, str | int))
        for section in ("actions", "pods", "nodes")
        for row in plan[section]
    )


def _stays(key: str, parent: Json) -> bool:
    """Return whether to keep a long number that is read: a tagged size in bytes, or the time in a removal taint."""
    is_removal_time = key == "value" and str(parent.get("key")) in OTHER_REMOVAL_TAINTS
    return (is_removal_time or key.startswith(RESOURCE_TAG)) and str(parent[key]).isdecimal()


@cache
def _known_part() -> re.Pattern[str]:
    """Build a pattern for a kept capitalised word and any number that follows it, as in NvidiaXID79Error."""
    known = [word for word in _vocabulary() if word[0].isupper() and len(word) >= _SHORTEST_PART]
    return re.compile(f"(?:{'|'.join(sorted(known, key=len, reverse=True))})(?:[0-9]{{1,4}}(?![0-9]))?")


@cache
def _vocabulary() -> frozenset[str]:
    catalogue = BUNDLED.read_text(encoding="utf-8")
    texts = [catalogue, catalogue.lower(), _REGION_WORDS, _CEL_WORDS, KEPT_WORDS.read_text(encoding="utf-8")]
    texts += map(str.title, FAMILIES)  # As a ResourceSlice spells an architecture.
    return frozenset(WORD.findall(" ".join(texts)))
