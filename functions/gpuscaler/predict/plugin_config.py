"""Which configuration the NVIDIA device plugin will load on a node, and what it says.

An InputError here is a reason for which the plugin would exit and advertise nothing.
"""

from dataclasses import replace

from gpuscaler.errors import InputError
from gpuscaler.model.addons import ConfigMap, ConfigSource
from gpuscaler.model.bootstrap import Sharing
from gpuscaler.model.constraints import Labels
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_map, get_maps, get_required, get_str

_MIG_STRATEGIES = ("none", "single", "mixed")
_MPS_MAY_ALLOW_MORE = (0, 20)
"""Before this version, MPS rejects a request for several replicas whatever the config says."""


def chosen_key(source: ConfigSource, config_map: ConfigMap, labels: Labels) -> str:
    """Return the ConfigMap key that the plugin loads, or an empty string if it runs with no config file."""
    keys = sorted(config_map.data)
    for key, chooser in (
        (source.fixed_key, "the plugin's mount"),
        (labels.get(source.node_label), f"the label {source.node_label}"),
        (source.default_key, "DEFAULT_CONFIG"),
    ):
        if key and key not in keys:
            raise InputError(f"{chooser} names {key!r}, but its keys are {abbreviate(keys, 6) or 'none'}")
        if key:
            return key
    found = {
        "named": "default" if "default" in keys else None,
        "single": keys[0] if len(keys) == 1 else None,
        "empty": "",
    }
    for fallback in source.fallbacks if keys else ():
        if (key := found.get(fallback)) is not None:
            return key
    raise InputError(
        f"nothing picks one of its keys ({abbreviate(keys, 6) or 'none'}); set the label {source.node_label}"
    )


def parse_config(content: str, source: ConfigSource) -> Sharing:
    """Parse and validate a config file as the device plugin does."""
    config = document(content)
    if get_str(config, "version", "v1") != "v1":
        raise InputError("version must be v1")
    mig_strategy = source.mig_strategy or get_str(get_map(config, "flags"), "migStrategy", "none")
    if mig_strategy not in _MIG_STRATEGIES:
        raise InputError(f"the MIG strategy must be one of {', '.join(_MIG_STRATEGIES)}")
    blocks, sharing = get_map(config, "sharing"), Sharing()
    if blocks.get("timeSlicing") is not None:
        sharing = _block("time-slicing", get_map(blocks, "timeSlicing"), False)
    if blocks.get("mps") is not None:
        sharing = _block("mps", get_map(blocks, "mps"), True)
        if source.version and source.version < _MPS_MAY_ALLOW_MORE:
            sharing = replace(sharing, one_at_most=True)
    return replace(sharing, mig_strategy=mig_strategy)


def _block(strategy: str, block: Json, one_at_most: bool) -> Sharing:
    replicas = {}
    for resource in get_maps(block, "resources"):
        name = get_required(resource, "name")
        name = name if name.startswith("nvidia.com/") else f"nvidia.com/{name}"
        if not isinstance(resource.get("replicas"), int) or get_int(resource, "replicas") < 2:
            raise InputError(f"replicas of {name[:63]} must be a whole number of at least 2")
        if len(name) > 63:
            raise InputError("a resource's name is longer than 63 characters")
        if not _is_device_choice(resource.get("devices", "all")):
            raise InputError("devices must be all, a count above 0 or a list")
        replicas[name] = resource["replicas"]
    if not replicas:
        raise InputError(f"its {strategy} block lists no resources")
    renames = get_bool(block, "renameByDefault")
    return Sharing(strategy, FrozenDict(replicas), renames, get_bool(block, "failRequestsGreaterThanOne", one_at_most))


def _is_device_choice(devices: object) -> bool:
    """Return whether `devices` is valid. The plugin validates the field, but shares all devices whatever it says."""
    return devices in ("all", None) or isinstance(devices, list) or (isinstance(devices, int) and devices > 0)
