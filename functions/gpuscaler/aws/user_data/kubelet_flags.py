"""Collects the kubelet's flags and settings from any format of user data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuscaler.errors import InputError
from gpuscaler.model.bootstrap import Image, NodeBootstrap, Sharing
from gpuscaler.model.constraints import EFFECTS, Taint
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.resources import CPU, MEMORY, MIB, STORAGE, parse_quantity

UNKNOWN = "\0"
"""The placeholder for text that only running the script would give."""

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[-a-z0-9.]{{1,253}}/)?{_NAME}", re.ASCII)
_VALUE = re.compile(f"(?:{_NAME})?", re.ASCII)
_SIGNALS = {"memory.available": MEMORY, "nodefs.available": STORAGE}
_FLAGS = (
    "--node-labels",
    "--register-with-taints",
    "--max-pods",
    "--kube-reserved",
    "--system-reserved",
    "--eviction-hard",
)


@dataclass
class Draft:
    """The kubelet settings found so far in one piece of user data."""

    image: Image = Image.UNKNOWN
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    max_pods: int = 0
    reserved: dict[str, dict[str, int]] = field(default_factory=lambda: {"kube": {}, "system": {}})
    eviction: dict[str, str] = field(default_factory=dict)
    uses_local_disks: bool = False
    huge_pages: dict[str, int] = field(default_factory=dict)
    host_plugin: Sharing | None = None
    host_plugin_fault: str = ""
    host_mig: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def take_flags(self, words: Sequence[str]) -> None:
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in _FLAGS:
                self._take_flag(name, (value if equals else following).strip("\"'"))

    def add_label(self, key: str, value: str) -> None:
        if _KEY.fullmatch(key) and _VALUE.fullmatch(value):
            self.labels[key] = value
        elif UNKNOWN not in value:
            self.warnings.append("a label in its user data is not valid, or is only known at boot")

    def add_taint(self, key: str, value: str, effect: str) -> None:
        if _KEY.fullmatch(key) and _VALUE.fullmatch(value) and effect in EFFECTS:
            self.taints.append(Taint(key, value, effect))
        else:
            self.warnings.append("a taint in its user data is not valid, or is only known at boot")

    def set_max_pods(self, value: str) -> None:
        if re.fullmatch(r"[0-9]{1,5}", value):
            self.max_pods = int(value)
        elif value:
            self.warnings.append("its limit on pods is only known at boot")

    def reserve(self, whose: str, values: Mapping[str, str]) -> None:
        for name in values.keys() & {CPU, MEMORY, STORAGE}:
            try:
                self.reserved[whose][name] = parse_quantity(name, values[name])
            except InputError:
                self.warnings.append(f"its reservation of {name} is not a quantity, or is only known at boot")

    def evict_at(self, thresholds: Mapping[str, str]) -> None:
        for signal in thresholds.keys() & _SIGNALS.keys():
            if re.fullmatch(
                r"[0-9]{1,3}(\.[0-9]{1,9})?%|[0-9]{1,15}(\.[0-9]{1,9})?([KMGT]i|[kMGT])?", thresholds[signal]
            ):
                self.eviction[_SIGNALS[signal]] = thresholds[signal]
            else:
                self.warnings.append(f"its eviction threshold for {signal} is not a quantity")

    def set_huge_pages(self, count: str) -> None:
        if re.fullmatch(r"[0-9]{1,9}", count):
            self.huge_pages["hugepages-2Mi"] = int(count) * 2 * MIB

    def bootstrap(self) -> NodeBootstrap:
        return NodeBootstrap(
            image=self.image,
            labels=FrozenDict(self.labels),
            taints=tuple(dict.fromkeys(self.taints)),
            max_pods=self.max_pods,
            kube_reserved=FrozenDict(self.reserved["kube"]),
            system_reserved=FrozenDict(self.reserved["system"]),
            eviction=FrozenDict(self.eviction),
            uses_local_disks=self.uses_local_disks,
            huge_pages=FrozenDict(self.huge_pages),
            host_plugin=self.host_plugin,
            host_plugin_fault=self.host_plugin_fault,
            host_mig=FrozenDict(self.host_mig),
            warnings=tuple(sorted(set(self.warnings))),
        )

    def _take_flag(self, name: str, value: str) -> None:
        entries = [entry.strip() for entry in value.split(",") if entry.strip()]
        pairs = dict(entry.partition("<" if name == "--eviction-hard" else "=")[::2] for entry in entries)
        if name == "--node-labels":
            for key, text in pairs.items():
                self.add_label(key, text)
        elif name == "--register-with-taints":
            for entry in entries:
                pair, _, effect = entry.rpartition(":")
                self.add_taint(*pair.partition("=")[::2], effect)
        elif name == "--max-pods":
            self.set_max_pods(value)
        elif name == "--eviction-hard":
            self.evict_at(pairs)
        else:
            self.reserve(name.split("-")[2], pairs)
