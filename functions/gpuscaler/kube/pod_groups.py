"""Parse PodGroups and Volcano's Queues into model values."""

from gpuscaler.kube.constraints import parse_resources
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.pod_groups import PodGroup, VolcanoQueue
from gpuscaler.parsing.fields import Json, get_int, get_map, get_required, get_str


def parse_pod_group(item: Json) -> PodGroup:
    metadata, spec = get_map(item, "metadata"), get_map(item, "spec")
    return PodGroup(
        key=f"{get_str(metadata, 'namespace', 'default')}/{get_required(metadata, 'name')}",
        minimum=get_int(spec, "minMember"),
        pending=get_str(get_map(item, "status"), "phase") == "Pending",
        queue=get_str(spec, "queue", "default"),
    )


def parse_queue(item: Json) -> VolcanoQueue:
    spec, status = get_map(item, "spec"), get_map(item, "status")
    return VolcanoQueue(
        name=get_required(get_map(item, "metadata"), "name"),
        closed=get_str(status, "state", "Open") != "Open",
        capability=FrozenDict(parse_resources(spec, "capability")),
        allocated=FrozenDict(parse_resources(status, "allocated")),
        parent=get_str(spec, "parent"),
    )
