"""A model of the ResourceClaim controller and the garbage collector, and of what the scheduler writes to a claim."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuscaler.kube.dra import FOR_EXTENDED_RESOURCE, POD_CLAIM_NAME, DeviceId
from gpuscaler.model.pod import Pod
from gpuscaler.model.why import Why
from gpuscaler.schedule.allocator import Choice
from gpuscaler.schedule.devices import allocation
from gpuscaler.schedule.filters import NodeInfo
from gpuscaler.sim.api_server import ApiServer, Object

CLAIMS, SLICES = "resourceclaims", "resourceslices"


class ResourceClaims:
    def __init__(self, api: ApiServer) -> None:
        self._api = api

    def step(self) -> None:
        for item in self._api.all(SLICES):
            if (node := item["spec"].get("nodeName")) and not self._api.find("nodes", node):
                self._api.remove(SLICES, item)
        if self._api.all("resourceclaimtemplates"):
            for pod in self._live_pods():
                self._make_claims(pod)
        if self._api.all(CLAIMS):
            self._release_claims()

    def exist_for(self, pod: Pod) -> bool:
        """Tell whether all of the pod's claims exist. Until then the scheduler does not look at it."""
        return all(self._api.find(CLAIMS, source.claim, pod.namespace) for source in pod.claim_sources)

    def allocate(self, pod: Pod, node: NodeInfo, taken: frozenset[int], ids: Sequence[DeviceId]) -> None:
        """Write what a pod that fits the node is allocated. `pod` is resolved, and `ids` are the node's devices."""
        names = dict.fromkeys(source.claim for source in pod.claim_sources)
        claims = [claim for name in names if (claim := self._api.find(CLAIMS, name, pod.namespace))]
        allocated = {f"{pod.namespace}/{claim['metadata']['name']}" for claim in claims if _is_allocated(claim)}
        found = allocation(pod.requirements, node.devices, taken, allocated)
        choices = () if isinstance(found, Why) else found.choices
        # The choices count the claims that are allocated now, and after them the extended resources.
        new = [claim for claim in claims if not _is_allocated(claim) and _has_requests(claim)]
        for index, claim in enumerate(new):
            status = _allocated([choice for choice in choices if choice.claim == index], node.name, ids)
            self._api.patch(CLAIMS, claim, {"status": status})
        item = self._api.find("pods", pod.name, pod.namespace)
        if item and (extended := [choice for choice in choices if choice.claim >= len(new)]):
            made = self._create(item, "extended-resources", {FOR_EXTENDED_RESOURCE: "true"}, {})
            self._api.patch(CLAIMS, made, {"status": _allocated(extended, node.name, ids)})
            status = {"extendedResourceClaimStatus": {"resourceClaimName": made["metadata"]["name"]}}
            self._api.patch("pods", item, {"status": status})

    def _live_pods(self) -> Iterator[Object]:
        return (pod for pod in self._api.all("pods") if pod["status"]["phase"] not in ("Succeeded", "Failed"))

    def _make_claims(self, pod: Object) -> None:
        statuses = list(pod["status"].get("resourceClaimStatuses", ()))
        for entry in pod["spec"].get("resourceClaims", ()):
            name = entry.get("resourceClaimTemplateName", "")
            template = self._api.find("resourceclaimtemplates", name, pod["metadata"]["namespace"])
            if template and all(status["name"] != entry["name"] for status in statuses):
                made = self._create(pod, entry["name"], {POD_CLAIM_NAME: entry["name"]}, template["spec"]["spec"])
                statuses.append({"name": entry["name"], "resourceClaimName": made["metadata"]["name"]})
                self._api.patch("pods", pod, {"status": {"resourceClaimStatuses": statuses}})

    def _create(self, pod: Object, entry: str, annotations: dict[str, str], spec: Object) -> Object:
        owner = {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"], "controller": True}
        metadata = {
            "generateName": f"{owner['name']}-{entry}-",
            "namespace": pod["metadata"]["namespace"],
            "annotations": annotations,
            "ownerReferences": [owner],
        }
        return self._api.create(CLAIMS, {"metadata": metadata, "spec": spec, "status": {}})

    def _release_claims(self) -> None:
        """Reserve each claim for its bound pods. Free it when the last has gone, and delete it with its owner."""
        users: dict[tuple[str, str], list[Object]] = defaultdict(list)
        for pod in self._live_pods():
            for name in _claim_names(pod):
                users[pod["metadata"]["namespace"], name].append(pod)
        for claim in self._api.all(CLAIMS):
            metadata = claim["metadata"]
            pods = users[metadata["namespace"], metadata["name"]]
            bound = [pod["metadata"] for pod in pods if pod["spec"].get("nodeName")]
            if not pods and any(owner["kind"] == "Pod" for owner in metadata.get("ownerReferences", ())):
                self._api.remove(CLAIMS, claim)
            elif bound:
                consumers = [{"resource": "pods", "name": pod["name"], "uid": pod["uid"]} for pod in bound]
                self._api.patch(CLAIMS, claim, {"status": {"reservedFor": consumers}})
            elif claim.get("status", {}).get("reservedFor"):
                self._api.patch(CLAIMS, claim, {"status": {"reservedFor": None, "allocation": None}})


def _claim_names(pod: Object) -> set[str]:
    entries = (
        *pod["spec"].get("resourceClaims", ()),
        *pod["status"].get("resourceClaimStatuses", ()),
        pod["status"].get("extendedResourceClaimStatus", {}),
    )
    return {entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}


def _is_allocated(claim: Object) -> bool:
    return "allocation" in claim.get("status", {})


def _has_requests(claim: Object) -> bool:
    return bool(claim.get("spec", {}).get("devices", {}).get("requests"))


def _allocated(choices: Sequence[Choice], node: str, ids: Sequence[DeviceId]) -> Object:
    results = [
        dict(zip(("driver", "pool", "device"), ids[index], strict=True))
        | {"request": choice.request.name, "adminAccess": choice.request.admin}
        for choice in choices
        for index in choice.devices
    ]
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
    return {"allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}}
