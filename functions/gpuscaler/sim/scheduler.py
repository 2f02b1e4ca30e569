"""A model of kube-scheduler: pods in queue order, each to the emptiest node that passes the filters."""

from dataclasses import replace

from gpuscaler.decide.capacity import real_host
from gpuscaler.decide.demand import is_waiting, queue_order
from gpuscaler.kube.cluster import PARSERS, ClusterBuilder
from gpuscaler.model.constraints import Taint
from gpuscaler.model.marks import CORDON_TAINT
from gpuscaler.model.node import Node
from gpuscaler.model.pod import DEFAULT_SCHEDULER, Pod
from gpuscaler.model.resources import CPU, MEMORY
from gpuscaler.schedule.fit import Host, why_barred
from gpuscaler.sim.api_server import PLURALS, ApiServer
from gpuscaler.sim.timeline import Timeline
from gpuscaler.wire.fields import stamp


class Scheduler:
    def __init__(self, api: ApiServer, timeline: Timeline) -> None:
        self._api, self._timeline = api, timeline

    def step(self) -> None:
        if all(item["spec"].get("nodeName") for item in self._api.all("pods")):
            return
        builder = ClusterBuilder()
        for kind in PARSERS:
            builder.add(kind, self._api.all(PLURALS[kind]))
        cluster = builder.build()
        live = [pod for pod in cluster.pods if not pod.finished]
        nodes = {node.name: node for node in map(_with_cordon_as_taint, cluster.nodes)}
        hosts = [real_host(node, (pod for pod in live if pod.node == name), None) for name, node in nodes.items()]

        def emptiness(host: Host) -> float:
            return sum(host.free.get(name, 0) / nodes[host.name].allocatable.get(name, 1) for name in (CPU, MEMORY))

        for pod in sorted(filter(_is_queued, live), key=queue_order):
            fitting = [host for host in hosts if host.holds(pod.needs.requests) and not why_barred(pod.needs, host)]
            if fitting:
                host = max(fitting, key=emptiness)
                host.take(pod.needs.requests)
                self._mark(pod, {"status": "True"}, {"nodeName": host.name})
            elif not pod.unschedulable:
                message = f"0/{len(cluster.nodes)} nodes are available."
                self._mark(pod, {"status": "False", "reason": "Unschedulable", "message": message}, {})
                self._timeline.note("scheduler", f"{pod.key} is unschedulable: {message}")

    def _mark(self, pod: Pod, condition: dict[str, str], spec: dict[str, str]) -> None:
        conditions = [{"type": "PodScheduled", "lastTransitionTime": stamp(self._timeline.now()), **condition}]
        item = {"metadata": {"namespace": pod.namespace, "name": pod.name}}
        self._api.patch("pods", item, {"spec": spec, "status": {"conditions": conditions}})


def _with_cordon_as_taint(node: Node) -> Node:
    return replace(node, taints=(*node.taints, Taint(CORDON_TAINT, "", "NoSchedule"))) if node.cordoned else node


def _is_queued(pod: Pod) -> bool:
    return is_waiting(pod) and not pod.gates and not pod.deleting and pod.scheduler == DEFAULT_SCHEDULER
