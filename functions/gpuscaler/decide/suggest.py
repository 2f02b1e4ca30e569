"""For a pod that is too big for every group, the cheapest type in the catalogue that would hold it."""

from gpuscaler.decide.pools import Pool, View
from gpuscaler.model.pod import Needs
from gpuscaler.model.resources import CPU, MEMORY, PLAIN_DEVICE, is_accelerator
from gpuscaler.model.words import hourly
from gpuscaler.predict.kubelet import allocatable


def suggestion(needs: Needs, like: Pool, view: View) -> str:
    """Set up as the group `like` is: its image, its DaemonSets, and as many slices to a GPU."""
    account, shape = view.snapshot.account, like.shape
    if not shape or not shape.hardware:
        return ""
    model = account.instance_types[like.group.types[0]]
    physical = shape.hardware[PLAIN_DEVICE[model.maker]]
    selected = [*needs.node_selector, *(each for term in needs.node_affinity or () for each in term.labels)]
    same_model = (
        shape.sliced_by_manager or model.maker == "AWS" or any("nvidia.com/gpu." in each.key for each in selected)
    )
    for price, name in sorted((price, name) for name, price in account.list_prices.items()):
        kind = account.instance_types.get(name)
        if not kind or (kind.maker, kind.arch) != (model.maker, model.arch) or kind.device_share < 1:
            continue
        if same_model and kind.model != model.model:
            continue
        offered = allocatable(kind, like.group.boots[0], 0)
        room = {each: offered[each] - shape.daemons.get(each, 0) for each in (CPU, MEMORY)}
        room |= {
            each: count * kind.devices // physical for each, count in shape.allocatable.items() if is_accelerator(each)
        }
        if all(needs.requests.get(each, 0) <= count for each, count in room.items()):
            return (
                ""
                if name in like.group.types
                else f". The cheapest type that would hold it is {name}, at {hourly(price)}"
            )
    return ". No type in the catalogue would hold it"
