"""Model the startup of an NVIDIA node: NFD and the GPU Operator label it, and the DaemonSets that then match run."""

from contextlib import suppress
from dataclasses import replace

from gpuscaler.errors import InputError
from gpuscaler.model.addons import DEFAULT_MIG_CONFIG, DEPLOY_LABEL, ConfigMap, DaemonSet
from gpuscaler.model.bootstrap import Image, Sharing
from gpuscaler.model.dra_drivers import NVIDIA_DRIVER
from gpuscaler.model.reason import Reason
from gpuscaler.model.role import Role
from gpuscaler.model.well_known import ACCELERATOR_LABEL
from gpuscaler.model.why import Why
from gpuscaler.predict import mig
from gpuscaler.predict.advertised import advertised, discovered_labels
from gpuscaler.predict.dra import leave_to_dra
from gpuscaler.predict.dra_devices import nvidia_devices
from gpuscaler.predict.draft import EDIT_POLICY, HARDWARE, NodeDraft
from gpuscaler.predict.gpus import Gpu, gpu_of
from gpuscaler.predict.plugin_config import chosen_key, parse_config
from gpuscaler.predict.sharing_labels import as_configured

_PRESENT = "nvidia.com/gpu.present"
_PCI = "feature.node.kubernetes.io/pci-{}10de.present"
_OPERANDS = (
    *("driver", "container-toolkit", "device-plugin", "gpu-feature-discovery", "operator-validator"),
    *("dcgm", "dcgm-exporter", "node-status-exporter", "client"),
)
_NODEADM_LABELS_GPUS = 35
"""The minor version of Kubernetes from which nodeadm sets gpu.present."""
_OPERATOR = "GPU Operator"
_OF_THE_OS = ("feature.node.kubernetes.io/system-", "feature.node.kubernetes.io/kernel-", "nvidia.com/gpu-operator.")
"""The operator makes a driver DaemonSet for each system that it finds, which selects on these labels."""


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
    if node.dra_only or node.publishes(NVIDIA_DRIVER):
        node.publish(nvidia_devices(node.instance_type, layout), HARDWARE if layout == whole else "the MIG layout")
    if node.dra_only:
        node.sharing_labels = as_configured(node.instance_type, sharing, layout)
        return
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
        node.sharing_labels = {} if node.config_unread else as_configured(node.instance_type, sharing, layout)
    node.configured = bool(origin) and not node.config_unread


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
        if nfd and not _has_nvidias_nfd(node):
            node.label({_PCI.format("0302_"): "true"}, Role.NFD, override=False)
    elif operator and not node.bootstrap.host_plugin and not node.running(Role.PLUGIN):
        node.require(Role.NFD)
    if operator and any(node.labels.get(_PCI.format(pci_class)) == "true" for pci_class in ("", "0302_", "0300_")):
        node.label({_PRESENT: "true"}, _OPERATOR)
        if node.labels.get(DEPLOY_LABEL + "operands") != "false":
            node.label({DEPLOY_LABEL + name: "true" for name in _OPERANDS}, _OPERATOR, override=False)
            if any(daemon.is_operand for daemon in node.installed(Role.DRA_DRIVER)):
                node.label({DEPLOY_LABEL + "dra-driver": "true"}, _OPERATOR, override=False)
    node.builds_driver = any(not node.why_not(_for_any_os(driver)) for driver in node.installed(Role.DRIVER))
    if (
        node.bootstrap.image is Image.AL2023
        and not version
        and not node.running(Role.PLUGIN)
        and not node.publishes(NVIDIA_DRIVER)
        and (_plugin_with(node, _PRESENT) or _with_label(node, _PRESENT).publishes(NVIDIA_DRIVER))
    ):
        node.label({_PRESENT: "true"}, node.bootstrap.image)
        node.warn(Reason.PLUGIN_UNSEEN, f"the plugin needs {_PRESENT}, which nodeadm sets only from 1.35 on")
    if nfd and not _has_nvidias_nfd(node):
        _doubt_vendor_label(node, nfd)


def _for_any_os(driver: DaemonSet) -> DaemonSet:
    selector = tuple(rule for rule in driver.requirements.node_selector if not rule.key.startswith(_OF_THE_OS))
    return replace(driver, requirements=replace(driver.requirements, node_selector=selector))


def _has_nvidias_nfd(node: NodeDraft) -> bool:
    """Return whether an NFD worker on the node came with one of NVIDIA's charts, judging by its release's name."""
    return any(
        "nvidia" in nfd.key
        or "gpu" in nfd.key
        or any(
            plugin.key.startswith(nfd.key.partition("-node-feature-discovery")[0] + "-")
            for plugin in node.installed(Role.PLUGIN)
        )
        for nfd in node.installed(Role.NFD)
        if not node.why_not(nfd)
    )


def _doubt_vendor_label(node: NodeDraft, nfd: DaemonSet) -> None:
    """Warn if the plugin runs only by a label that NFD sets when it is configured as NVIDIA's charts do it."""
    label = _PCI.format("")
    if node.proven or node.bootstrap.host_plugin or node.sources[label] != Role.NFD:
        return
    without = replace(node, labels={key: value for key, value in node.labels.items() if key != label})
    if (plugin := node.running(Role.PLUGIN)) and not without.running(Role.PLUGIN):
        node.warn(
            Reason.PLUGIN_UNSEEN,
            f"{plugin.key} needs the label {label}, which {nfd.key} sets only if its sources.pci.deviceLabelFields "
            f"is [vendor]; assuming so. If it is not, label the group's nodes {_PRESENT}=true",
            hint=f"kubectl get configmaps -n {nfd.namespace}",
        )


def _plugin_with(node: NodeDraft, label: str) -> DaemonSet | None:
    """Return the device plugin that would run if the node also had this label."""
    return _with_label(node, label).running(Role.PLUGIN)


def _with_label(node: NodeDraft, label: str) -> NodeDraft:
    return replace(node, labels={label: "true"} | node.labels)


def _sharing(node: NodeDraft) -> tuple[Sharing, str]:
    """Return the plugin's sharing config, and a description of its source that is empty if nothing configures it."""
    plugin = node.running(Role.PLUGIN) or (_plugin_with(node, ACCELERATOR_LABEL) if node.ours_to_label else None)
    if host := node.bootstrap.host_plugin:
        if plugin:
            _warn_of_second_plugin(node, plugin)
        origin = "Bottlerocket's settings"
        if node.bootstrap.host_plugin_fault:
            _record_no_devices(node, Reason.PLUGIN_CONFIG_INVALID, f"in {origin}, {node.bootstrap.host_plugin_fault}")
        return host, origin if host.replicas else ""
    if plugin is None and leave_to_dra(node, Role.PLUGIN):
        # The DRA driver publishes every MIG device, as the plugin's strategy mixed does.
        return Sharing(mig_strategy="mixed"), ""
    if plugin is None:
        node.require(Role.PLUGIN)
        if not node.installed(Role.PLUGIN) and not node.proven:
            _warn_of_no_plugin(node)
        return Sharing(), ""
    for role in (Role.DRIVER, Role.TOOLKIT, Role.VALIDATOR) if plugin.is_operand else ():
        whys = [node.why_not(daemon) for daemon in node.installed(role)]
        if all(why and why.reason is Reason.TAINT_NOT_TOLERATED for why in whys):
            node.require(role)
    return _plugin_config(node, plugin)


def _warn_of_second_plugin(node: NodeDraft, plugin: DaemonSet) -> None:
    fix = f"label the nodes {DEPLOY_LABEL}device-plugin=false" if plugin.is_operand else "keep it off these nodes"
    node.warn(
        Reason.PLUGIN_CONFLICT,
        f"Bottlerocket runs its own device plugin, and the DaemonSet {plugin.key} would run a second. The last to "
        f"register wins; the prediction follows Bottlerocket's settings. Either {fix}, or set "
        "settings.kubelet-device-plugins.nvidia.enabled to false",
        plugin.key,
        EDIT_POLICY if plugin.is_operand else "",
    )


def _warn_of_no_plugin(node: NodeDraft) -> None:
    daemons, hint = node.cluster.daemon_sets, ""
    message = "no NVIDIA device plugin DaemonSet was found; assuming that the AMI runs one"
    if any(daemon.is_operand for daemon in daemons):
        message, hint = f"{message}, since the GPU Operator has none", EDIT_POLICY
    elif any(daemon.is_operators_nfd for daemon in daemons):
        message = (
            "the GPU Operator creates its DaemonSets when the first GPU node joins, and no ClusterPolicy was read, so "
            "whole GPUs are assumed; apply the RBAC manifest again, or add the ClusterPolicy to the files"
        )
        hint = "kubectl get clusterpolicies.nvidia.com -o yaml"
    node.warn(Reason.PLUGIN_UNSEEN, message, hint=hint)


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


def _is_unread(node: NodeDraft, key: str) -> bool:
    """Return whether the ConfigMap may well exist, but RBAC denied it or it could not be parsed."""
    return any(config_map.key == key and config_map.forbidden for config_map in node.cluster.config_maps) or any(
        (item.kind, item.name) == ("ConfigMap", key) for item in node.cluster.unreadable
    )


def _config_map(node: NodeDraft, daemon: DaemonSet) -> ConfigMap | None:
    name = daemon.source.config_map
    if _is_unread(node, name):
        node.config_unread = True
        node.warn(
            Reason.PLUGIN_UNSEEN,
            f"we could not read the ConfigMap {name}, so the group's tags and nodes are trusted for its devices; "
            "add it to configMaps and apply the RBAC again",
            name,
        )
        return None
    found = next((config_map for config_map in node.cluster.config_maps if config_map.key == name), None)
    if found is None:
        fix = "create it, or add it to the files if they are a dump"
        _record_no_devices(
            node,
            Reason.PLUGIN_CONFIG_MISSING,
            f"the ConfigMap {name}, which {daemon.key} mounts, is missing; {fix}",
            name,
        )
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
        if node.labels.get(DEPLOY_LABEL + "device-plugin") == "true" and (node.dra_only or node.running(Role.GFD)):
            node.label({DEPLOY_LABEL + "mig-manager": "true", mig.LAYOUT_LABEL: name}, _OPERATOR, override=False)
        if name == mig.DISABLED:
            return None
        if not (manager := node.running(Role.MIG_MANAGER)):
            node.warn(Reason.PLUGIN_UNSEEN, f"no MIG manager runs on its nodes to apply the layout {name}")
            return None
        node.sliced_by_manager = True
        node.label({mig.STATE_LABEL: "success"}, manager.role)
        custom = _mig_config(node, manager, name)
        if custom is None and _is_unread(node, manager.source.config_map):
            return _guessed_layout(node, name, gpu, sharing)
        return mig.named_layout(name, gpu, node.instance_type.devices, custom)
    except InputError as error:
        _record_no_devices(node, Reason.MIG_LAYOUT_INVALID, f"the MIG layout {name} cannot be applied: {error}")
        return None


def _guessed_layout(node: NodeDraft, name: str, gpu: Gpu, sharing: Sharing) -> mig.Layout | None:
    """Return the built-in layout of this name, if there is one and it would work."""
    with suppress(InputError):
        layout = mig.named_layout(name, gpu, node.instance_type.devices, None)
        advertised(sharing, layout, gpu)
        return layout
    return None


def _mig_config(node: NodeDraft, manager: DaemonSet, layout: str) -> ConfigMap | None:
    mounted = manager.source.config_map
    if mounted and (not mounted.endswith(f"/{DEFAULT_MIG_CONFIG}") or _is_unread(node, mounted)):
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
