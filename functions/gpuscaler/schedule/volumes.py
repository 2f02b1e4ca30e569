"""Which nodes a pod's volumes allow."""

from gpuscaler.model.constraints import NodeTerm
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.storage import Claim
from gpuscaler.model.why import Why

Reach = tuple[NodeTerm, ...]
_IN_A_DUMP = "; a dump needs pvc,pv,storageclass"


class Volumes:
    def __init__(self, cluster: Cluster) -> None:
        self._claims = {claim.key: claim for claim in cluster.claims}
        self._volumes = {volume.name: volume for volume in cluster.volumes}
        self._classes = {storage_class.name: storage_class for storage_class in cluster.storage_classes}
        self._default = next(
            (storage_class.name for storage_class in cluster.storage_classes if storage_class.default), ""
        )

    def reach(self, pod: Pod) -> tuple[Reach, ...] | Why:
        """Return the node affinity of each of the pod's volumes that has one, or why no node can mount them."""
        reaches = []
        for wanted in pod.claims:
            claim = self._claims.get(wanted.key, None if wanted.applied else wanted)
            if claim is None or claim.deleting:
                return Why(Reason.VOLUME_MISSING, f"its claim {wanted.key} is missing or being deleted{_IN_A_DUMP}")
            reach = self._of(claim)
            if isinstance(reach, Why):
                return reach
            reaches += [] if reach is None else [reach]
        return tuple(dict.fromkeys(reaches))

    def of_one_node(self, pod: Pod) -> set[str]:
        """Return the pod's claims that only one node at a time can mount."""
        return {wanted.key for wanted in pod.claims if self._claims.get(wanted.key, wanted).one_node}

    def _of(self, claim: Claim) -> Reach | Why | None:
        if claim.volume:
            if claim.volume not in self._volumes:
                return Why(Reason.VOLUME_MISSING, f"the volume of its claim {claim.key} is missing{_IN_A_DUMP}")
            return self._volumes[claim.volume].reach
        found = self._classes.get(self._default if claim.storage_class is None else claim.storage_class)
        if not claim.applied and (not found or not found.waits_for_pod):
            return found.reach if found else None
        if not found:
            return Why(
                Reason.VOLUME_UNBOUND, f"its claim {claim.key} is not bound, and its class is missing{_IN_A_DUMP}"
            )
        if not found.waits_for_pod or not found.provisions:
            return Why(Reason.VOLUME_UNBOUND, f"its claim {claim.key} is not bound, and a new node would not bind it")
        return found.reach
