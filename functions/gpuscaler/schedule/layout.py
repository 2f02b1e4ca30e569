"""A cluster as the scheduler sees it: every node with its pods, and all the filters in one question."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace

from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Cluster
from gpuscaler.model.why import Why
from gpuscaler.schedule.fit import Host, real_host, why_barred, why_too_small
from gpuscaler.schedule.topology import Topology
from gpuscaler.schedule.volumes import Volumes


class Layout:
    def __init__(self, cluster: Cluster, expected: Iterable[Host] = ()) -> None:
        """`expected` are nodes on their way."""
        bound: dict[str, list[Pod]] = {node.name: [] for node in cluster.nodes}
        for pod in cluster.pods:
            if pod.node in bound and not pod.finished:
                bound[pod.node].append(pod)
        self.hosts: Mapping[str, Host] = {node.name: real_host(node, bound[node.name]) for node in cluster.nodes}
        self.topology = Topology(cluster.pods, {each.name: each.labels for each in cluster.namespaces})
        self._volumes = Volumes(cluster)
        for host in (dict(self.hosts) | {host.name: host for host in expected}).values():
            self.topology.add_host(host)
            for pod in bound.get(host.name, ()):
                self.topology.place(pod, host)

    def fork(self) -> "Layout":
        """A copy on which to try placements. They must be on copies of the hosts."""
        other = copy(self)
        other.topology = self.topology.fork()
        return other

    def with_volumes(self, pod: Pod) -> Pod | Why:
        """The pod, needing what its volumes need; or why no node can take it. Ask this before `why_not`."""
        reach = self._volumes.reach(pod) if pod.claims else ()
        if isinstance(reach, Why):
            return reach
        return replace(pod, needs=replace(pod.needs, volumes=reach)) if reach else pod

    def why_not(self, pod: Pod, host: Host) -> Why | None:
        small = why_too_small(pod.needs.requests, host.free)
        return why_barred(pod.needs, host) or (small[1] if small else self.topology.why_not(pod, host))

    def admits(self, pod: Pod, host: Host) -> bool:
        return bool(host.holds(pod.needs.requests)) and not (
            why_barred(pod.needs, host) or self.topology.why_not(pod, host)
        )

    def place(self, pod: Pod, host: Host) -> None:
        host.take(pod.needs)
        self.topology.place(pod, host)
