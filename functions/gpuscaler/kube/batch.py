"""PodGroups and Volcano's Queues to model values."""

from gpuscaler.kube.constraints import parse_resources
from gpuscaler.model.batch import PodGroup, Queue
from gpuscaler.model.frozen import Frozen
from gpuscaler.wire.fields import Json, integer, part, required, text

VOLCANO, COSCHEDULING = "/apis/scheduling.volcano.sh/v1beta1", "/apis/scheduling.x-k8s.io/v1alpha1"


def parse_pod_group(item: Json) -> PodGroup:
    metadata, spec = part(item, "metadata"), part(item, "spec")
    return PodGroup(
        key=f"{text(metadata, 'namespace', 'default')}/{required(metadata, 'name')}",
        minimum=integer(spec, "minMember"),
        pending=text(part(item, "status"), "phase") == "Pending",
        queue=text(spec, "queue", "default"),
    )


def parse_queue(item: Json) -> Queue:
    spec, status = part(item, "spec"), part(item, "status")
    return Queue(
        name=required(part(item, "metadata"), "name"),
        closed=text(status, "state", "Open") != "Open",
        capability=Frozen(parse_resources(spec, "capability")),
        allocated=Frozen(parse_resources(status, "allocated")),
        parent=text(spec, "parent"),
    )
