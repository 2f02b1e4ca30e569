"""Detect a node whose system pods crash-loop, as they do under a bad driver, while the same pods run well elsewhere."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.pod import Container, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

SEVERAL = 3
WINDOW = timedelta(minutes=15)
"""Such pods recover for minutes at a time, so their state at one moment says little."""
MIN_RESTARTS = 3


class Crashes:
    """Compares each node's system pods with the same owners' pods on other nodes."""

    def __init__(self, pods: Iterable[Pod], now: datetime) -> None:
        self._now = now
        self._well_on: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._runs_on: dict[tuple[str, str], set[str]] = defaultdict(set)
        for pod in pods:
            if pod.owner and pod.node and pod.is_system:
                self._runs_on[pod.namespace, pod.owner.name].add(pod.node)
                if pod.ready and not self.looping(pod):
                    self._well_on[pod.namespace, pod.owner.name].add(pod.node)

    def why(self, node: str, pods: Sequence[Pod]) -> Why | None:
        """Return a diagnosis if several system pods crash-loop on this node and not on others."""
        looping = {
            (pod.namespace, pod.owner.name): (pod, container)
            for pod in pods
            if pod.containers and pod.owner and (container := self.looping(pod))
        }
        well = {owner for owner in looping if any(other != node for other in self._well_on.get(owner, ()))}
        # The only GPU node has nothing to compare its GPU pods with, so they count once two others do.
        looping = {owner: found for owner, found in looping.items() if owner in well or self._runs_on[owner] == {node}}
        if len(looping) < SEVERAL or len(well) < SEVERAL - 1:
            return None
        worst = sorted(looping.values(), key=lambda pair: -pair[1].restarts)
        names = abbreviate([f"{pod.name} ({container.restarts} restarts)" for pod, container in worst], 8)
        pod, container = worst[0]
        return Why(
            Reason.SYSTEM_PODS_CRASHING,
            f"has {len(worst)} system pods crash-looping, unlike other nodes: {names}. Suspect its image or driver",
            f"kubectl logs -n {pod.namespace} {pod.name} -c {container.name} --previous",
        )

    def looping(self, pod: Pod) -> Container | None:
        """Return a container of the pod that is in a crash loop."""
        return next((container for container in pod.containers if self._is_looping(pod, container)), None)

    def _is_looping(self, pod: Pod, container: Container) -> bool:
        if container.restarts < MIN_RESTARTS:
            return False
        if container.waiting == "CrashLoopBackOff":
            return True
        if container.crashed is None or self._now - container.crashed > WINDOW:
            return False
        # A reboot restarts every pod once, after a long run.
        ran = container.last_ran or (self._now - (pod.created or self._now)) / container.restarts
        return ran < WINDOW
