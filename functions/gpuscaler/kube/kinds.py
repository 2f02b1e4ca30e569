"""The table of Kubernetes kinds that gpuscaler reads.

The paths of requests, the RBAC rights to list, the simulator's resources and the objects that a dump may hold all
come from it.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from gpuscaler.kube.addons import parse_config_map, parse_daemon_set
from gpuscaler.kube.dra import parse_claim_template, parse_device_class, parse_resource_claim, parse_resource_slice
from gpuscaler.kube.gpu_operator import parse_cluster_policy
from gpuscaler.kube.namespaces import parse_namespace
from gpuscaler.kube.nodes import parse_node
from gpuscaler.kube.pod_groups import parse_kai_pod_group, parse_pod_group, parse_queue
from gpuscaler.kube.pods import parse_pdb, parse_pod
from gpuscaler.kube.storage import parse_claim, parse_storage_class, parse_volume
from gpuscaler.model.gang_kinds import COSCHEDULING, KAI, VOLCANO
from gpuscaler.parsing.fields import Json

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, eq=False)
class Resource:
    """Where the API server serves the objects of one kind."""

    name: str
    """The objects' `kind`."""
    api_group: str
    versions: tuple[str, ...]
    """The preferred version comes first. A list falls back on the next if the server does not serve it."""
    plural: str
    _: KW_ONLY
    namespaced: bool = True

    def path(self, namespace: str = "", name: str = "", version: str = "") -> str:
        """Return the path of one object, of a namespace's objects, or of all."""
        api = ("apis", self.api_group) if self.api_group else ("api",)
        place = ("namespaces", namespace) if namespace else ()
        steps = (*api, version or self.versions[0], *place, self.plural, *((name,) if name else ()))
        return "".join(f"/{quote(step, safe='')}" for step in steps)


@dataclass(frozen=True, eq=False)
class Kind(Resource, Generic[Parsed]):
    """A resource whose objects are parsed into model values."""

    parse: Callable[[Json], Parsed]
    _: KW_ONLY
    optional: bool = False
    """Whether a reconcile goes on when the kind is not installed, or RBAC does not grant it."""
    by_name: bool = False
    """Whether only named objects are read, so that RBAC does not grant a list of all."""


_TABLE: list[Kind[Any]] = []


def _row(kind: Kind[Parsed]) -> Kind[Parsed]:
    _TABLE.append(kind)
    return kind


_V1, _VOLCANO, _COSCHEDULING = ("v1",), VOLCANO.api_group, COSCHEDULING.api_group

POD = _row(Kind("Pod", "", _V1, "pods", parse_pod))
NODE = _row(Kind("Node", "", _V1, "nodes", parse_node, namespaced=False))
NAMESPACE = _row(Kind("Namespace", "", _V1, "namespaces", parse_namespace, namespaced=False))
CONFIG_MAP = _row(Kind("ConfigMap", "", _V1, "configmaps", parse_config_map, by_name=True))
CLAIM = _row(Kind("PersistentVolumeClaim", "", _V1, "persistentvolumeclaims", parse_claim))
VOLUME = _row(Kind("PersistentVolume", "", _V1, "persistentvolumes", parse_volume, namespaced=False))
STORAGE_CLASS = _row(
    Kind("StorageClass", "storage.k8s.io", _V1, "storageclasses", parse_storage_class, namespaced=False)
)
DAEMON_SET = _row(Kind("DaemonSet", "apps", _V1, "daemonsets", parse_daemon_set))
CLUSTER_POLICY = _row(
    Kind("ClusterPolicy", "nvidia.com", _V1, "clusterpolicies", parse_cluster_policy, namespaced=False, optional=True)
)
PDB = _row(Kind("PodDisruptionBudget", "policy", _V1, "poddisruptionbudgets", parse_pdb))
VOLCANO_POD_GROUP = _row(Kind("PodGroup", _VOLCANO, ("v1beta1",), "podgroups", parse_pod_group, optional=True))
VOLCANO_QUEUE = _row(Kind("Queue", _VOLCANO, ("v1beta1",), "queues", parse_queue, namespaced=False, optional=True))
COSCHEDULING_POD_GROUP = _row(
    Kind("PodGroup", _COSCHEDULING, ("v1alpha1",), "podgroups", parse_pod_group, optional=True)
)
KAI_POD_GROUP = _row(Kind("PodGroup", KAI.api_group, ("v2alpha2",), "podgroups", parse_kai_pod_group, optional=True))
POD_GROUPS = (VOLCANO_POD_GROUP, COSCHEDULING_POD_GROUP, KAI_POD_GROUP)

_DRA = "resource.k8s.io", ("v1", "v1beta2", "v1beta1")
RESOURCE_SLICE = _row(
    Kind("ResourceSlice", *_DRA, "resourceslices", parse_resource_slice, namespaced=False, optional=True)
)
DEVICE_CLASS = _row(Kind("DeviceClass", *_DRA, "deviceclasses", parse_device_class, namespaced=False, optional=True))
RESOURCE_CLAIM = _row(Kind("ResourceClaim", *_DRA, "resourceclaims", parse_resource_claim, optional=True))
CLAIM_TEMPLATE = _row(
    Kind("ResourceClaimTemplate", *_DRA, "resourceclaimtemplates", parse_claim_template, optional=True)
)
DRA = (RESOURCE_SLICE, DEVICE_CLASS, RESOURCE_CLAIM, CLAIM_TEMPLATE)

KINDS = tuple(_TABLE)

EVENT = Resource("Event", "", _V1, "events")
"""Events are written and never read."""
NODE_POOL = Resource("NodePool", "karpenter.sh", ("v1", "v1beta1"), "nodepools", namespaced=False)
"""Only `plan` and `doctor` read NodePools, with the user's rights."""


def api_group_of(kind: str, api_version: object) -> str:
    """Return an object's API group. An object with no `apiVersion` is taken to be of the table's kind of that name."""
    if api_version and isinstance(api_version, str):
        return api_version.rpartition("/")[0]
    return next((row.api_group for row in KINDS if row.name == kind), "")
