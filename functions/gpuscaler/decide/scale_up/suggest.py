"""For a pod that is too big for every group, the cheapest type in the catalogue that would hold it."""

from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.model.formatting import hourly
from gpuscaler.model.pod import PodRequirements
from gpuscaler.model.resources import CPU, MEMORY, PLAIN_DEVICE, is_accelerator
from gpuscaler.predict.kubelet import allocatable


def suggestion(requirements: PodRequirements, like: GroupView, view: ClusterView) -> str:
    """Set up as the group `like` is: its image, its DaemonSets, and as many slices to a GPU."""
    account, node_template = view.snapshot.account, like.node_template
    if not node_template or not node_template.hardware:
        return ""
    model = account.instance_types[like.asg.types[0]]
    physical = node_template.hardware[PLAIN_DEVICE[model.maker]]
    selected = [
        *requirements.node_selector,
        *(each for term in requirements.node_affinity or () for each in term.labels),
    ]
    same_model = (
        node_template.sliced_by_manager
        or model.maker == "AWS"
        or any("nvidia.com/gpu." in each.key for each in selected)
    )
    for price, name in sorted((price, name) for name, price in account.list_prices.items()):
        instance_type = account.instance_types.get(name)
        if (
            not instance_type
            or (instance_type.maker, instance_type.arch) != (model.maker, model.arch)
            or instance_type.device_share < 1
        ):
            continue
        if same_model and instance_type.model != model.model:
            continue
        offered = allocatable(instance_type, like.asg.bootstraps[0], 0)
        room = {each: offered[each] - node_template.daemons.get(each, 0) for each in (CPU, MEMORY)}
        room |= {
            each: count * instance_type.devices // physical
            for each, count in node_template.allocatable.items()
            if is_accelerator(each)
        }
        if all(requirements.requests.get(each, 0) <= count for each, count in room.items()):
            return (
                ""
                if name in like.asg.types
                else f". The cheapest type that would hold it is {name}, at {hourly(price)}"
            )
    return ". No type in the catalogue would hold it"
