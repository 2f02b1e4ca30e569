"""Parse DaemonSets, and the few ConfigMaps that matter, into model values."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from gpuscaler.errors import InputError
from gpuscaler.kube.dra import parse_claim_sources
from gpuscaler.kube.limits import Limit, check_names
from gpuscaler.kube.pod_requirements import parse_pod_requirements
from gpuscaler.model.addons import CONFIG_LABEL, ClusterAutoscalerStatus, ConfigMap, ConfigSource, DaemonSet
from gpuscaler.model.dra_drivers import COMPUTE_DOMAIN_DRIVER, EFA_DRIVER, NEURON_DRIVER, NVIDIA_DRIVER
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.role import Role
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_required, get_str, get_str_map, get_strs, get_time

CLUSTER_AUTOSCALER_STATUS = "cluster-autoscaler-status"

_ROLES = (
    ("node-feature-discovery|nfd-worker", Role.NFD),
    (r"(gpu|nvidia|neuron)[-_./a-z]{0,40}\bdra\b|\bdra\b[-_./a-z]{0,40}(gpu|nvidia|neuron)", Role.DRA_DRIVER),
    ("mps-control-daemon", Role.MPS),
    ("gpu-feature-discovery", Role.GFD),
    ("nvidia-mig-manager", Role.MIG_MANAGER),
    ("nvidia-operator-validator", Role.VALIDATOR),
    ("nvidia-container-toolkit", Role.TOOLKIT),
    ("nvidia-driver-daemonset|nvidia-gpu-driver|nvidia-driver-ctr", Role.DRIVER),
    ("amdgpu-(dp|device-plugin)|rocm/k8s-device-plugin:(?!label)", Role.AMD_PLUGIN),
    ("neuron-device-plugin", Role.NEURON_PLUGIN),
    ("habana[-a-z]{0,40}device-plugin", Role.GAUDI_PLUGIN),
    (r"\befa-(k8s-)?device-plugin", Role.EFA_PLUGIN),
    ("nvidia-device-plugin|nvidia/k8s-device-plugin", Role.PLUGIN),
)
"""The first match wins: the plugin's chart puts its own name and image on the others that it installs."""
_NVIDIA_CONTAINERS = {"compute-domains": COMPUTE_DOMAIN_DRIVER, "gpus": NVIDIA_DRIVER}


def role_of(name: str, spec: Json) -> Role:
    """Return which add-on a DaemonSet is, judging by its name and its containers' names and images."""
    words = [name]
    for container in get_maps(spec, "containers"):
        Limit.IMAGE.check(len(image := get_str(container, "image")))
        words += get_str(container, "name"), image
    return _role_in(" ".join(words))


@lru_cache(maxsize=256)
def _role_in(words: str) -> Role:
    return next((role for pattern, role in _ROLES if re.search(pattern, words)), Role.OTHER)


def parse_daemon_set(item: Json) -> DaemonSet:
    metadata, spec = get_map(item, "metadata"), get_map(item, "spec", "template", "spec")
    namespace, name = get_str(metadata, "namespace", "default"), get_required(metadata, "name")
    requirements, role = parse_pod_requirements(spec), role_of(name, spec)
    is_configured = role in (Role.PLUGIN, Role.MIG_MANAGER)
    source = _config_source(get_str(metadata, "namespace"), spec, role) if is_configured else ConfigSource()
    labels = FrozenDict(get_str_map(get_map(item, "spec", "template", "metadata"), "labels"))
    check_names((namespace, name, source.config_map, *labels, *labels.values()))
    Limit.LABELS.check(len(labels))
    drivers, claims = _dra_drivers(name, spec, role), parse_claim_sources(spec, {})
    return DaemonSet(namespace, name, requirements, role, source, labels, drivers, claims)


def _dra_drivers(name: str, spec: Json, role: Role) -> tuple[str, ...]:
    """Return the known drivers that the DaemonSet runs. NVIDIA's has a container for each of its two."""
    containers = get_maps(spec, "containers")
    words = " ".join((name, *(get_str(each, field) for each in containers for field in ("name", "image"))))
    if "dranet" in words:
        return (EFA_DRIVER,)
    if role is not Role.DRA_DRIVER:
        return ()
    if "neuron" in words:
        return (NEURON_DRIVER,)
    if "nvidia" not in words:
        return ()
    names = {get_str(container, "name") for container in containers}
    named = tuple(driver for container, driver in _NVIDIA_CONTAINERS.items() if container in names)
    return named or ((NVIDIA_DRIVER,) if "kubelet-plugin" in name else ())


def config_map_key(item: Json) -> str:
    """Return namespace/name. The namespace is empty for a manifest that leaves it to `kubectl apply -n`."""
    metadata = get_map(item, "metadata")
    return f"{get_str(metadata, 'namespace')}/{get_str(metadata, 'name')}"


def match_config_maps(
    daemon_sets: Sequence[DaemonSet], config_maps: Sequence[ConfigMap]
) -> tuple[list[DaemonSet], list[ConfigMap]]:
    """Return the DaemonSets, and the ConfigMaps that may configure them, with a namespace in every key.

    A manifest with no namespace is taken to be in that of the DaemonSet or ConfigMap that goes with it.
    """
    by_key = {config_map.key: config_map for config_map in config_maps}
    matched, kept = [], {}
    for daemon in daemon_sets:
        namespace, _, name = daemon.source.config_map.partition("/")
        key = f"{namespace or daemon.namespace}/{name}" if name else ""
        if name and not namespace and key not in by_key and f"/{name}" not in by_key:
            elsewhere = [other for other in by_key if other.endswith(f"/{name}")]
            key = elsewhere[0] if len(elsewhere) == 1 else key
        if name and (found := by_key.get(key) or by_key.get(f"/{name}")):
            kept[key] = replace(found, key=key)
        matched.append(replace(daemon, source=replace(daemon.source, config_map=key)) if name else daemon)
    for config_map in config_maps:
        if "mig-configs:" in config_map.data.get("config.yaml", ""):
            key = f"default{config_map.key}" if config_map.key.startswith("/") else config_map.key
            kept.setdefault(key, replace(config_map, key=key))
    return matched, [kept[key] for key in sorted(kept)]


def parse_config_map(item: Json) -> ConfigMap | ClusterAutoscalerStatus:
    if config_map_key(item).endswith(f"/{CLUSTER_AUTOSCALER_STATUS}"):
        return parse_cluster_autoscaler_status(item)
    return ConfigMap(config_map_key(item), FrozenDict(get_str_map(item, "data")))


def parse_cluster_autoscaler_status(item: Json) -> ClusterAutoscalerStatus:
    """Parse Cluster Autoscaler's status ConfigMap.

    The status is YAML since version 1.30, and was prose before. Both forms name each group on a line of its own.
    """
    status = get_str(get_map(item, "data"), "status")
    listed = re.split(r"(?im)^nodegroups:", status, maxsplit=1)[1:]
    names = re.findall(r"(?im)^[- ]{0,8}name: +(.+)$", "".join(listed))
    updated = get_str(get_map(item, "metadata", "annotations"), "cluster-autoscaler.kubernetes.io/last-updated")
    return ClusterAutoscalerStatus(tuple(name.strip(" \r\"'") for name in names), _go_time(updated) or _go_time(status))


def _go_time(content: str) -> datetime | None:
    found = re.search(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)[.\d]* ?(Z|[-+]\d\d:?\d\d)", content)
    try:
        return get_time({"time": f"{found[1]}T{found[2]}{found[3]}"}, "time") if found else None
    except InputError:
        return None


def _config_source(namespace: str, spec: Json, role: Role) -> ConfigSource:
    """Find the ConfigMap and the key from which a device plugin or a MIG manager reads its configuration."""
    containers = [*get_maps(spec, "initContainers"), *get_maps(spec, "containers")]
    options = _options(containers)
    config_maps = {
        get_str(volume, "name"): get_str(get_map(volume, "configMap"), "name") for volume in get_maps(spec, "volumes")
    }
    mounts = {
        get_str(mount, "mountPath").rstrip("/"): (config_maps[get_str(mount, "name")], get_str(mount, "subPath"))
        for container in containers
        for mount in get_maps(container, "volumeMounts")
        if config_maps.get(get_str(mount, "name"))
    }
    folder, file = posixpath.split(options.get("CONFIG_FILE", ""))
    name, fixed_key = mounts.get(options.get("CONFIG_FILE_SRCDIR", "/available-configs"), ("", ""))
    if role is Role.MIG_MANAGER:
        name = config_maps.get("mig-parted-config", "")
    elif not name and file:
        name, fixed_key = mounts.get(f"{folder}/{file}") or (mounts.get(folder, ("", ""))[0], file)
    images = " ".join(
        get_str(container, "image") for container in containers if "plugin" in get_str(container, "image")
    )
    version = re.search(r":v(\d{1,4})\.(\d{1,4})", images)
    return ConfigSource(
        config_map=f"{namespace}/{name}" if name else "",
        fixed_key=fixed_key,
        node_label=options.get("NODE_LABEL") or CONFIG_LABEL,
        default_key=options.get("DEFAULT_CONFIG", ""),
        fallbacks=tuple(filter(None, map(str.strip, options.get("FALLBACK_STRATEGIES", "").split(",")))),
        mig_strategy=options.get("MIG_STRATEGY", ""),
        version=tuple(map(int, version.groups())) if version else (),
    )


def _options(containers: Sequence[Json]) -> dict[str, str]:
    """Return the containers' environment variables, overridden by the flags that mean the same."""
    options = {
        get_str(variable, "name"): get_str(variable, "value")
        for container in containers
        for variable in get_maps(container, "env")
    }
    for container in containers:
        words = " ".join((*get_strs(container, "command"), *get_strs(container, "args")))
        for name, value in re.findall(r"--(mig-strategy|config-file)[= ]+([-\w./]+)", words):
            options[name.upper().replace("-", "_")] = value
    return options
