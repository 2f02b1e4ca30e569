"""Compare a node's ResourceSlices with those that it should have, and name the component that keeps any back."""

from collections import Counter
from collections.abc import Sequence

from gpuscaler.diagnose.gpu_stack import first_failing_prerequisite, with_evidence
from gpuscaler.model.dra_drivers import ACCELERATOR_DRIVERS, PARENT, accelerator_devices, physical_count
from gpuscaler.model.formatting import pluralize
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.predict.mig import DISABLED, LAYOUT_LABEL


def are_slices_known(node: Node, cluster: Cluster) -> bool:
    """Return whether every ResourceSlice that may be the node's was read."""
    return cluster.shows_dra and not any(
        item.kind == "ResourceSlice" and item.host in ("", node.name) for item in cluster.unreadable
    )


def why_slices_differ(node: Node, pods: Sequence[Pod], template: NodeTemplate, cluster: Cluster) -> Why | None:
    """Say which of the predicted devices the node does not publish. That alone is no evidence of a fault."""
    if not template.devices or not are_slices_known(node, cluster):
        return None
    expected = template.published
    shown = Counter(device.driver for device in node.devices.devices) if node.devices else Counter()
    for driver in sorted(expected, key=lambda driver: driver not in ACCELERATOR_DRIVERS.values()):
        if shown[driver] < expected[driver] and _can_be_claimed(driver, cluster):
            return _why_lacking(driver, shown[driver], expected[driver], node, pods, cluster)
    if node.devices and node.devices.is_incomplete:
        return Why(Reason.SLICES_MISSING, "has published only some of its ResourceSlices", _list_slices(node))
    return None


def why_hardware_unpublished(node: Node, pods: Sequence[Pod], template: NodeTemplate, cluster: Cluster) -> Why | None:
    """Say why a node that only DRA serves publishes none of its accelerators, or fewer than its type has."""
    driver, physical = accelerator_devices(template.devices)[0].driver, sum(template.hardware.values())
    shown = accelerator_devices(node.devices)
    # A MIG layout may leave a GPU with no device.
    is_sliced = node.labels.get(LAYOUT_LABEL, DISABLED) != DISABLED or any(PARENT in each.attributes for each in shown)
    if shown and (is_sliced or physical_count(shown) >= physical):
        return None
    return _why_lacking(driver, len(shown), physical, node, pods, cluster)


def _can_be_claimed(driver: str, cluster: Cluster) -> bool:
    """Return whether a DeviceClass is for the driver. Without one, no pod waits for its devices."""
    return driver in ACCELERATOR_DRIVERS.values() or any(
        driver in selector for each in cluster.device_classes for selector in each.selectors
    )


def _why_lacking(driver: str, shown: int, expected: int, node: Node, pods: Sequence[Pod], cluster: Cluster) -> Why:
    daemons = [daemon for daemon in cluster.daemon_sets if driver in daemon.dra_drivers]
    keys = {daemon.key for daemon in daemons}
    own = [pod for pod in pods if pod.is_daemon and pod.owner and f"{pod.namespace}/{pod.owner.name}" in keys]
    pod = min(own, key=lambda pod: pod.deleting, default=None)
    hint = f"kubectl logs -n {pod.namespace} {pod.name} --all-containers" if pod else _list_slices(node)
    if shown:
        return Why(Reason.DEVICES_SHORT, f"publishes {shown} of its {pluralize(expected, 'device')} of {driver}", hint)
    lack = f"has no ResourceSlice with devices of {driver}"
    if "nvidia" in driver and (why := first_failing_prerequisite(node, pods, cluster.daemon_sets)):
        return why.prefixed(f"{lack}: ")
    if pod and not pod.ready:
        is_crashing = any(container.restarts and not container.ready for container in pod.containers)
        reason = Reason.DRA_DRIVER_CRASHING if is_crashing else Reason.DRA_DRIVER_NOT_READY
        return with_evidence(reason, f"{lack}: its DRA driver is not running: ", pod)
    if daemons and not pod:
        command = f"kubectl describe daemonset -n {daemons[0].namespace} {daemons[0].name}"
        return Why(Reason.DRA_DRIVER_ABSENT, f"{lack}: the DaemonSet {daemons[0].key} has no pod on it", command)
    return Why(Reason.SLICES_MISSING, f"{lack}, though its DRA driver {pod.key} is Ready" if pod else lack, hint)


def _list_slices(node: Node) -> str:
    return f"kubectl get resourceslices --field-selector spec.nodeName={node.name}"
