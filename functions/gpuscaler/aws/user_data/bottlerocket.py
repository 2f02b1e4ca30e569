"""Reads Bottlerocket's TOML settings, which also configure its device plugin."""

from collections.abc import Iterator

from gpuscaler.aws.user_data.kubelet_flags import Draft
from gpuscaler.errors import InputError
from gpuscaler.model.bootstrap import Image, Sharing
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.resources import NVIDIA_GPU
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_map, get_str, get_str_map, get_strs


def read_settings(content: str, draft: Draft) -> None:
    import tomllib  # Imported here to shorten the cold start of clusters without Bottlerocket.

    try:
        settings = get_map(tomllib.loads(content), "settings")
    except (ValueError, RecursionError):
        raise InputError("it is not valid TOML") from None
    draft.image = Image.BOTTLEROCKET
    kubernetes = get_map(settings, "kubernetes")
    for key, value in get_str_map(kubernetes, "node-labels").items():
        draft.add_label(key, value)
    taints = get_map(kubernetes, "node-taints")
    for key in taints:
        for entry in [taints[key]] if isinstance(taints[key], str) else get_strs(taints, key):
            draft.add_taint(key, *entry.rpartition(":")[::2])
    draft.set_max_pods(get_str(kubernetes, "max-pods"))
    draft.reserve("kube", get_str_map(kubernetes, "kube-reserved"))
    draft.reserve("system", get_str_map(kubernetes, "system-reserved"))
    draft.evict_at(dict(_flattened(get_map(kubernetes, "eviction-hard"))))
    draft.set_huge_pages(get_str(get_map(settings, "kernel", "sysctl"), "vm.nr_hugepages"))
    _read_plugin(get_map(settings, "kubelet-device-plugins", "nvidia"), draft)


def _read_plugin(plugin: Json, draft: Draft) -> None:
    if not get_bool(plugin, "enabled", True):
        return
    strategy = get_str(plugin, "device-sharing-strategy", "none")
    sliced = get_str(plugin, "device-partitioning-strategy") == "mig"
    options = get_map(plugin, strategy)
    replicas = get_int(options, "replicas", 2)
    if strategy not in ("none", "time-slicing", "mps"):
        draft.host_plugin_fault = "device-sharing-strategy must be none, time-slicing or mps"
    elif replicas < 2:
        draft.host_plugin_fault = f"{strategy}.replicas must be at least 2"
    draft.host_plugin = Sharing(
        strategy=strategy if not draft.host_plugin_fault else "none",
        replicas=FrozenDict({} if strategy == "none" else {NVIDIA_GPU: replicas}),
        renames=get_bool(options, "rename-by-default", True),
        one_at_most=get_bool(options, "fail-requests-greater-than-one", True),
        mig_strategy="single" if sliced else "none",
    )
    if sliced:
        draft.host_mig = {key[:40]: value[:40] for key, value in _flattened(get_map(plugin, "mig", "profile"))}


def _flattened(table: Json) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of a table, rejoining an unquoted key with a dot, which TOML reads as nested."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", text) for inner, text in get_str_map(table, key).items())
        else:
            yield key, get_str(table, key)
