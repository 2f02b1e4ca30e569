"""Work out which of the GPU labels a Node lacks or has wrong, from its own type, market and devices."""

from dataclasses import replace

from gpuscaler.decide.view.node import NodeView
from gpuscaler.decide.view.reservations import is_prepaid
from gpuscaler.model import gpu_labels
from gpuscaler.model.dra_drivers import as_resources
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.gpu_labels import GPU_MEMORY, GPU_SHARING, ON_DEMAND, RESERVED, SPOT, own_labels
from gpuscaler.model.group import InstanceType, Mode
from gpuscaler.model.node import Node
from gpuscaler.model.node_template import NodeTemplate
from gpuscaler.model.plan import NodeState
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.predict.draft import TAG
from gpuscaler.predict.instance_labels import market_labels, type_labels
from gpuscaler.predict.learning import accelerators
from gpuscaler.predict.sharing_labels import SHARING_LABELS, as_advertised


def with_label_changes(
    node_view: NodeView, template: NodeTemplate | None, snapshot: Snapshot, karpenter: bool
) -> NodeView:
    """Return the view with the changes that its labels are due. A label that someone else set is never among them."""
    node, instance_type = node_view.node, snapshot.account.instance_types.get(node_view.instance.type)
    if not (node and instance_type and template) or node_view.asg.mode is Mode.OBSERVE:
        return node_view
    if node_view.condition in (NodeState.LEAVING, NodeState.STOPPED):
        return node_view
    ours = own_labels(node)
    keys = gpu_labels.SETTABLE_LABELS if karpenter else gpu_labels.GPU_LABELS
    market = _market(node_view, snapshot) or ours.get(gpu_labels.CAPACITY_TYPE, "")
    wanted = {
        **type_labels(instance_type, karpenter),
        **market_labels(market, karpenter),
        **_sharing(node_view, node, instance_type, template, ours),
        # The prediction follows an operator's tag, so the node must too.
        **{key: template.variants[0][key] for key in keys if template.sources.get(key) == TAG},
    }
    changes: dict[str, str | None] = dict.fromkeys(key for key in ours if key not in wanted)
    changes |= {key: value for key, value in wanted.items() if key not in node.labels or ours.get(key, value) != value}
    return replace(node_view, label_changes=FrozenDict(changes)) if changes else node_view


def _market(node_view: NodeView, snapshot: Snapshot) -> str:
    """Return the instance's capacity type, or an empty string if it is unknown."""
    instance, asg = node_view.instance, node_view.asg
    if instance.spot:
        return SPOT
    if instance.reservation:
        reservation = snapshot.account.reservations.get(instance.reservation)
        # An instance that outlives its reservation runs On-Demand.
        is_known = reservation and not reservation.unknown_because
        return ON_DEMAND if is_known and not is_prepaid(instance.reservation, snapshot) else RESERVED
    if asg.vague_reservation or (asg.reserved_only and not asg.reservation):
        return RESERVED if asg.reserved_only and instance.current else ""
    if instance.spot is None and asg.spot and not asg.mixes_markets:
        return SPOT if instance.current else ""
    # EC2 gives an On-Demand instance no lifecycle.
    return ON_DEMAND if instance.power or not asg.mixes_markets else ""


def _sharing(
    node_view: NodeView, node: Node, instance_type: InstanceType, template: NodeTemplate, ours: dict[str, str]
) -> dict[str, str]:
    """Return the sharing labels: the prediction while the node starts or bears it out, and otherwise what it shows."""
    predicted = {key: value for key in SHARING_LABELS if (value := template.variants[0].get(key))}
    had = {key: ours[key] for key in SHARING_LABELS if key in ours}
    devices = accelerators(node.capacity or node.allocatable) or as_resources(node.devices)
    is_current = node_view.instance.current
    if node_view.condition is NodeState.STARTING and is_current and predicted:
        return predicted
    # A restarting plugin or a lost GPU changes the count, and not the sharing.
    if not devices or (had and node_view.has_gpu_fault):
        return had
    shown = as_advertised(instance_type, devices, node.labels)
    if is_current and devices == (accelerators(template.allocatable) or as_resources(template.devices)):
        return shown | predicted
    was_shared = had.get(GPU_SHARING, gpu_labels.NOT_SHARED) != gpu_labels.NOT_SHARED
    if was_shared and GPU_SHARING not in shown and shown.get(GPU_MEMORY) in (None, had.get(GPU_MEMORY)):
        # An instance of an earlier template keeps its sharing. Any other has changed, unless its memory agrees.
        return had if GPU_MEMORY in shown or not is_current else {}
    return shown
