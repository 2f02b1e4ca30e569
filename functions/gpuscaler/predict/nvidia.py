"""Model the startup of an NVIDIA node: NFD and the GPU Operator label it, and the DaemonSets that then match run."""

from dataclasses import replace

from gpuscaler.errors import InputError
from gpuscaler.model.addons import ConfigMap, DaemonSet
from gpuscaler.model.bootstrap import Image, Sharing
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import Role
from gpuscaler.model.well_known import ACCELERATOR_LABEL
from gpuscaler.model.why import Why
from gpuscaler.predict import mig
from gpuscaler.predict.advertised import advertised, discovered_labels
from gpuscaler.predict.draft import HARDWARE, NodeDraft
from gpuscaler.predict.gpus import Gpu, gpu_of
from gpuscaler.predict.plugin_config import chosen_key, parse_config

_PRESENT = "nvidia.com/gpu.present"
_DEPLOY = "nvidia.com/gpu.deploy."
_PCI = "feature.node.kubernetes.io/pci-{}10de.present"
_OPERANDS = (
    *("driver", "container-toolkit", "device-plugin", "gpu-feature-discovery", "operator-validator"),
    *("dcgm", "dcgm-exporter", "node-status-exporter", "client"),
)
_NODEADM_LABELS_GPUS = 35
"""The minor version of Kubernetes from which nodeadm sets gpu.present."""
_OPERATOR = "GPU Operator"


def start_nvidia(node: NodeDraft) -> None:
    """Add to the draft the labels and devices that NVIDIA's components will give the node."""
    gpu = gpu_of(node.instance_type)
    _label_the_hardware(node)
    whole: mig.Layout = [None] * node.instance_type.devices
    # A plugin may select on labels that come before it does, so it is chosen as if they were set.
    stated = node.labels
    early = discovered_labels(node.instance_type, gpu, Sharing(), whole) if node.running(Role.GFD) else {}
    node.labels = early | stated
    sharing, origin = _sharing(node)
    node.labels = stated
    layout = _layout(node, gpu, sharing) or whole
    if gfd := node.running(Role.GFD):
        # On Bottlerocket it does not read the host's config.
        seen = Sharing(mig_strategy=sharing.mig_strategy) if node.bootstrap.host_plugin else sharing
        node.label(discovered_labels(node.instance_type, gpu, seen, layout), gfd.role, override=False)
    if sharing.strategy == "mps" and not node.bootstrap.host_plugin:
        _require_mps_daemon(node)
    if layout != whole:
        origin = " and ".join(filter(None, (origin, "the MIG layout")))
    try:
        resources, shared = advertised(sharing, layout, gpu)
    except InputError as error:
        plugin = None if node.bootstrap.host_plugin else node.running(Role.PLUGIN)
        config = plugin.source.config_map if plugin else ""
        _record_no_devices(node, Reason.PLUGIN_CONFIG_INVALID, f"{origin or 'its config'} cannot work: {error}", config)
    else:
        node.offer({} if node.why_no_devices else resources, origin or HARDWARE)
        node.one_at_most = tuple(shared) if sharing.one_at_most else ()
    node.configured = bool(origin)


def _record_no_devices(node: NodeDraft, reason: Reason, cause: str, subject: str = "") -> None:
    node.why_no_devices = node.why_no_devices or Why(reason, f"would never get its devices: {cause}", subject=subject)


def _label_the_hardware(node: NodeDraft) -> None:
    version = node.bootstrap.minor_version or max(
        (existing.minor_version for existing in node.cluster.nodes), default=0
    )
    if node.bootstrap.image is Image.BOTTLEROCKET or (
        node.bootstrap.image is Image.AL2023 and version >= _NODEADM_LABELS_GPUS
    ):
        node.label({_PRESENT: "true"}, node.bootstrap.image, override=False)
    operator = any(daemon.is_operand for daemon in node.cluster.daemon_sets)
    nfd = node.running(Role.NFD)
    # The operator does not work without NFD, so one that we cannot see is taken to be there.
    if nfd or (operator and not node.installed(Role.NFD)):
        node.label({_PCI.format(""): "true"}, Role.NFD, override=False)
        if nfd and "nvidia" not in nfd.key and "gpu" not in nfd.key:
            node.label({_PCI.format("0302_"): "true"}, Role.NFD, override=False)
    elif operator and not node.bootstrap.host_plugin and not node.running(Role.PLUGIN):
        node.require(Role.NFD)
    if operator and any(node.labels.get(_PCI.format(pci_class)) == "true" for pci_class in ("", "0302_", "0300_")):
        node.label({_PRESENT: "true"}, _OPERATOR)
        if node.labels.get(_DEPLOY + "operands") != "false":
            node.label({_DEPLOY + name: "true" for name in _OPERANDS}, _OPERATOR, override=False)
    node.builds_driver = node.running(Role.DRIVER) is not None
    if (
        node.bootstrap.image is Image.AL2023
        and not version
        and not node.running(Role.PLUGIN)
        and _plugin_with(node, _PRESENT)
    ):
        node.label({_PRESENT: "true"}, node.bootstrap.image)
        node.warn(Reason.PLUGIN_UNSEEN, f"the plugin needs {_PRESENT}, which nodeadm sets only from 1.35 on")


def _plugin_with(node: NodeDraft, label: str) -> DaemonSet | None:
    """Return the device plugin that would run if the node also had this label."""
    return replace(node, labels={label: "true"} | node.labels).running(Role.PLUGIN)


def _sharing(node: NodeDraft) -> tuple[Sharing, str]:
    """Return the plugin's sharing config, and a description of its source that is empty if nothing configures it."""
    if host := node.bootstrap.host_plugin:
        origin = "Bottlerocket's settings"
        if node.bootstrap.host_plugin_fault:
            _record_no_devices(node, Reason.PLUGIN_CONFIG_INVALID, f"in {origin}, {node.bootstrap.host_plugin_fault}")
        return host, origin if host.replicas else ""
    plugin = node.running(Role.PLUGIN) or (_plugin_with(node, ACCELERATOR_LABEL) if node.ours_to_label else None)
    if plugin is None:
        node.require(Role.PLUGIN)
        if not node.installed(Role.PLUGIN) and not node.proven:
            node.warn(
                Reason.PLUGIN_UNSEEN, "no NVIDIA device plugin DaemonSet was found; assuming that the AMI runs one"
            )
        return Sharing(), ""
    for role in (Role.DRIVER, Role.TOOLKIT, Role.VALIDATOR) if plugin.is_operand else ():
        whys = [node.why_not(daemon) for daemon in node.installed(role)]
        if all(why and why.reason is Reason.TAINT_NOT_TOLERATED for why in whys):
            node.require(role)
    return _plugin_config(node, plugin)


def _plugin_config(node: NodeDraft, plugin: DaemonSet) -> tuple[Sharing, str]:
    source, origin = plugin.source, f"the DaemonSet {plugin.key}"
    try:
        if not source.config_map or not (config_map := _config_map(node, plugin)):
            return parse_config("", source), ""
        origin = f"the ConfigMap {source.config_map}"
        if key := chosen_key(source, config_map, node.labels):
            origin = f"key {key} of {origin}"
        return parse_config(config_map.data.get(key, ""), source), origin
    except InputError as error:
        _record_no_devices(
            node,
            Reason.PLUGIN_CONFIG_INVALID,
            f"the device plugin would exit on {origin}: {error}",
            source.config_map or plugin.key,
        )
        return Sharing(), origin


def _config_map(node: NodeDraft, daemon: DaemonSet) -> ConfigMap | None:
    name = daemon.source.config_map
    found = next((config_map for config_map in node.cluster.config_maps if config_map.key == name), None)
    if found is None:
        fix = "create it, or add it to the files if they are a dump"
        _record_no_devices(
            node,
            Reason.PLUGIN_CONFIG_MISSING,
            f"the ConfigMap {name}, which {daemon.key} mounts, is missing; {fix}",
            name,
        )
    elif found.forbidden:
        node.warn(
            Reason.PLUGIN_UNSEEN,
            f"we may not read the ConfigMap {name}; add it to configMaps and apply the RBAC again",
            name,
        )
        return None
    return found


def _layout(node: NodeDraft, gpu: Gpu | None, sharing: Sharing) -> mig.Layout | None:
    name = node.labels.get(mig.LAYOUT_LABEL, mig.DISABLED)
    if not gpu or not gpu.profiles:
        return None
    try:
        if node.bootstrap.host_plugin:
            name = "of its Bottlerocket settings"
            sliced = sharing.mig_strategy == "single"
            return mig.bottlerocket_layout(node.bootstrap.host_mig, gpu, node.instance_type.devices) if sliced else None
        if node.labels.get(_DEPLOY + "device-plugin") == "true" and node.running(Role.GFD):
            node.label({_DEPLOY + "mig-manager": "true", mig.LAYOUT_LABEL: name}, _OPERATOR, override=False)
        if name == mig.DISABLED:
            return None
        if not (manager := node.running(Role.MIG_MANAGER)):
            node.warn(Reason.PLUGIN_UNSEEN, f"no MIG manager runs on its nodes to apply the layout {name}")
            return None
        node.sliced_by_manager = True
        node.label({mig.STATE_LABEL: "success"}, manager.role)
        return mig.named_layout(name, gpu, node.instance_type.devices, _mig_config(node, manager, name))
    except InputError as error:
        _record_no_devices(node, Reason.MIG_LAYOUT_INVALID, f"the MIG layout {name} cannot be applied: {error}")
        return None


def _mig_config(node: NodeDraft, manager: DaemonSet, layout: str) -> ConfigMap | None:
    mounted = manager.source.config_map
    if mounted and not mounted.endswith("/default-mig-parted-config"):
        return _config_map(node, manager)
    # The <node>-mig-config maps that the manager derives hold the built-in layouts, for one node's GPUs alone.
    usable = [
        config_map
        for config_map in node.cluster.config_maps
        if config_map.key == mounted or not layout.startswith("all-")
    ]
    return next((config_map for config_map in usable if f"{layout}:" in config_map.data.get("config.yaml", "")), None)


def _require_mps_daemon(node: NodeDraft) -> None:
    node.require(Role.MPS)
    if not node.installed(Role.MPS):
        _record_no_devices(
            node, Reason.PLUGIN_CANNOT_RUN, "its config uses MPS, and no MPS control daemon is installed"
        )
