"""Pods that hold a device and have long not been running. They are reported, and never evicted for it."""

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuscaler.decide.report.stranded import MANY_RESTARTS, UNREADY_LIMIT
from gpuscaler.decide.view.cluster import ClusterView
from gpuscaler.decide.view.node import NodeView
from gpuscaler.model.costs import NodeCost, Usage
from gpuscaler.model.formatting import amount, hourly, long_duration, pluralize
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.pod import CRASH_LOOP, Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why

_MAX_FINDINGS = 20


class Stalled(NamedTuple):
    """A pod that does no work with its devices."""

    pod: Pod
    node_view: NodeView
    usage: Usage
    state: str
    """In kubectl's words."""
    extent: str
    """For how long, or after how many restarts."""

    @property
    def command(self) -> tuple[str, ...]:
        verb = ("logs", "--previous") if self.state == CRASH_LOOP else ("describe",)
        return "kubectl", *verb, "-n", self.pod.namespace, f"pod/{self.pod.name}"


def stalled_pods(view: ClusterView, costs: Mapping[str, NodeCost]) -> list[Stalled]:
    """Return the pods, dearest first."""
    found = [
        Stalled(pod, node, usage, *stall)
        for node in view.nodes
        for pod in node.pods
        if (pod.deleting or not pod.ready)
        and (usage := costs[node.instance.id].pods.get(pod.key))
        and (stall := _stall(pod, node))
    ]
    return sorted(found, key=lambda each: (-each.usage.hourly, -each.usage.devices, each.pod.key))


def stalled_findings(view: ClusterView, costs: Mapping[str, NodeCost]) -> Iterator[Finding]:
    found = stalled_pods(view, costs)
    for each in found[:_MAX_FINDINGS]:
        price = hourly(None if each.node_view.price is None else each.usage.hourly)
        message = (
            f"{each.pod.key} is not running ({each.state} {each.extent}), and holds {amount(each.usage.devices)} of "
            f"the GPUs of {each.node_view.name}, at {price}. It is not evicted for that"
        )
        why = Why(Reason.POD_NOT_RUNNING, message, shlex.join(each.command))
        yield Finding(f"pod/{each.pod.key}", Severity.WARNING, why)
    if rest := found[_MAX_FINDINGS:]:
        price = hourly(sum(each.usage.hourly for each in rest))
        message = f"devices are also held, at {price}, by {pluralize(len(rest), 'more pod')} not running"
        yield Finding("cluster", Severity.WARNING, Why(Reason.POD_NOT_RUNNING, message, "gpuscaler status -o json"))


def _stall(pod: Pod, node: NodeView) -> tuple[str, str] | None:
    if pod.ends:
        span = node.now - pod.ends
        return ("Terminating", f"for {long_duration(span)}") if span >= UNREADY_LIMIT else None
    if not pod.progress or not (state := pod.progress.stalled):
        return None
    # A pod may have waited long for its node.
    span = min(pod.unready_for(node.now), node.now - (pod.progress.accepted or node.started_at))
    if span >= UNREADY_LIMIT:
        return state, f"for {long_duration(span)}"
    # Each restart makes a pod with no readiness probe Ready for a moment.
    is_looping = state == CRASH_LOOP and pod.restarts >= MANY_RESTARTS
    return (state, f"after {pod.restarts} restarts") if is_looping else None
