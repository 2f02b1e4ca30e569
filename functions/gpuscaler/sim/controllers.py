"""A model of the controllers that replace a pod that is evicted or lost, and that keep a PDB's status."""

from gpuscaler.sim.api_server import ApiServer, Object, key_of
from gpuscaler.sim.disruption_controller import refill_budgets
from gpuscaler.sim.leader_worker_sets import LeaderWorkerSets
from gpuscaler.sim.resource_claims import ResourceClaims

REPLACING = ("ReplicaSet", "Job", "StatefulSet")


class Controllers:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._live: dict[str, Object] = {}
        self.seen: set[str] = set()
        """Every pod that there has been, as namespace/name."""
        self._replaces: dict[str, str] = {}
        self._replacements: dict[str, str] = {}
        self._leader_worker_sets = LeaderWorkerSets(api)
        self._resource_claims = ResourceClaims(api)

    def forget(self, pod: Object) -> None:
        """Stop replacing the pod, as when its owner has been scaled down."""
        self._replacements.pop(self.first_name(key_of(pod)), None)
        self._live.pop(pod["metadata"]["uid"], None)

    def first_name(self, key: str) -> str:
        """Return the pod from which this one descends, through any number of replacements."""
        return self._replaces.get(key, key)

    def last_name(self, key: str) -> str:
        return self._replacements.get(key, key)

    def step(self) -> None:
        self.seen.update(map(key_of, self._api.all("pods")))
        self._replace_pods()
        for worker in self._leader_worker_sets.orphans():
            self.forget(worker)
            self._api.remove("pods", worker)
        self._leader_worker_sets.create_workers()
        self._resource_claims.step()
        refill_budgets(self._api)

    def _replace_pods(self) -> None:
        owned = {pod["metadata"]["uid"]: pod for pod in self._api.all("pods") if _is_replaced(pod)}
        live = {uid: pod for uid, pod in owned.items() if not pod["metadata"].get("deletionTimestamp")}
        lost, self._live = [pod for uid, pod in self._live.items() if uid not in live], live
        for pod in lost:
            metadata = {
                key: pod["metadata"][key]
                for key in ("namespace", "labels", "annotations", "ownerReferences")
                if key in pod["metadata"]
            }
            metadata["generateName"] = f"{metadata['ownerReferences'][0]['name']}-"
            spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
            new, first = (
                key_of(self._api.create("pods", {"metadata": metadata, "spec": spec})),
                self.first_name(key_of(pod)),
            )
            self._replaces[new], self._replacements[first] = first, new


def _is_replaced(pod: Object) -> bool:
    running = pod["status"]["phase"] not in ("Succeeded", "Failed")
    return running and any(owner["kind"] in REPLACING for owner in pod["metadata"].get("ownerReferences", ()))
