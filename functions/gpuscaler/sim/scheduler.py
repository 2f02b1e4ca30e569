"""A model of kube-scheduler: pods in queue order, each to the best-scored node that passes the filters."""

from gpuscaler.decide.demand import is_waiting, queue_order
from gpuscaler.kube.cluster import PARSERS, ClusterBuilder
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod
from gpuscaler.model.resources import CPU, MEMORY
from gpuscaler.schedule.fit import Host
from gpuscaler.schedule.layout import Layout
from gpuscaler.sim.api_server import PLURALS, ApiServer
from gpuscaler.sim.timeline import Timeline
from gpuscaler.wire.fields import stamp


class Scheduler:
    def __init__(self, api: ApiServer, timeline: Timeline) -> None:
        self._api, self._timeline = api, timeline
        self.refuses: dict[str, str] = {}
        """Pods that a filter we do not model keeps off every node, and its message."""

    def step(self) -> None:
        if all(item["spec"].get("nodeName") for item in self._api.all("pods")):
            return
        builder = ClusterBuilder()
        for kind in PARSERS:
            builder.add(kind, self._api.all(PLURALS[kind]))
        cluster = builder.build()
        layout, nodes = Layout(cluster), {node.name: node for node in cluster.nodes}

        def score(host: Host) -> tuple[int, float]:
            free = sum(host.free.get(name, 0) / nodes[host.name].allocatable.get(name, 1) for name in (CPU, MEMORY))
            return -sum(taint.effect == "PreferNoSchedule" for taint in host.taints), free

        for waiting in sorted(filter(_is_queued, cluster.pods), key=queue_order):
            pod = layout.with_volumes(waiting)
            possible = isinstance(pod, Pod) and pod.key not in self.refuses
            fitting = [
                host for host in layout.hosts.values() if possible and isinstance(pod, Pod) and layout.admits(pod, host)
            ]
            if fitting:
                host = max(fitting, key=score)
                layout.place(waiting, host)
                self._mark(waiting, {"status": "True"}, {"nodeName": host.name})
            elif not waiting.unschedulable:
                message = self.refuses.get(waiting.key, f"0/{len(cluster.nodes)} nodes are available.")
                self._mark(waiting, {"status": "False", "reason": "Unschedulable", "message": message}, {})
                self._timeline.note("scheduler", f"{waiting.key} is unschedulable: {message}")

    def _mark(self, pod: Pod, condition: dict[str, str], spec: dict[str, str]) -> None:
        conditions = [{"type": "PodScheduled", "lastTransitionTime": stamp(self._timeline.now()), **condition}]
        item = {"metadata": {"namespace": pod.namespace, "name": pod.name}}
        self._api.patch("pods", item, {"spec": spec, "status": {"conditions": conditions}})


def _is_queued(pod: Pod) -> bool:
    return is_waiting(pod) and not pod.gates and not pod.deleting and pod.scheduler == DEFAULT_SCHEDULER
