"""Bottlerocket's TOML settings, which also configure its device plugin."""

import tomllib
from collections.abc import Iterator

from gpuscaler.aws.user_data.kubelet_flags import Draft
from gpuscaler.errors import InputError
from gpuscaler.model.boot import Image, Sharing
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.wire.fields import Json, flag, integer, part, text, text_map, texts


def read_settings(content: str, draft: Draft) -> None:
    try:
        settings = part(tomllib.loads(content), "settings")
    except (ValueError, RecursionError):
        raise InputError("it is not valid TOML") from None
    draft.image = Image.BOTTLEROCKET
    kubernetes = part(settings, "kubernetes")
    for key, value in text_map(kubernetes, "node-labels").items():
        draft.add_label(key, value)
    taints = part(kubernetes, "node-taints")
    for key in taints:
        for entry in [taints[key]] if isinstance(taints[key], str) else texts(taints, key):
            draft.add_taint(key, *entry.rpartition(":")[::2])
    draft.set_max_pods(text(kubernetes, "max-pods"))
    draft.reserve("kube", text_map(kubernetes, "kube-reserved"))
    draft.reserve("system", text_map(kubernetes, "system-reserved"))
    draft.evict_at(dict(_flattened(part(kubernetes, "eviction-hard"))))
    draft.set_huge_pages(text(part(settings, "kernel", "sysctl"), "vm.nr_hugepages"))
    _read_plugin(part(settings, "kubelet-device-plugins", "nvidia"), draft)


def _read_plugin(plugin: Json, draft: Draft) -> None:
    if not flag(plugin, "enabled", True):
        return
    strategy = text(plugin, "device-sharing-strategy", "none")
    sliced = text(plugin, "device-partitioning-strategy") == "mig"
    options = part(plugin, strategy)
    replicas = integer(options, "replicas", 2)
    if strategy not in ("none", "time-slicing", "mps"):
        draft.host_plugin_fault = "device-sharing-strategy must be none, time-slicing or mps"
    elif replicas < 2:
        draft.host_plugin_fault = f"{strategy}.replicas must be at least 2"
    draft.host_plugin = Sharing(
        strategy=strategy if not draft.host_plugin_fault else "none",
        replicas=Frozen({} if strategy == "none" else {NVIDIA_GPU: replicas}),
        renames=flag(options, "rename-by-default", True),
        one_at_most=flag(options, "fail-requests-greater-than-one", True),
        mig_strategy="single" if sliced else "none",
    )
    if sliced:
        draft.host_mig = {key[:40]: value[:40] for key, value in _flattened(part(plugin, "mig", "profile"))}


def _flattened(table: Json) -> Iterator[tuple[str, str]]:
    """A key with a dot reads as a nested table unless it was quoted."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", each) for inner, each in text_map(table, key).items())
        else:
            yield key, text(table, key)
