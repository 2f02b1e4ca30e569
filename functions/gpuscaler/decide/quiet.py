"""When a partial snapshot is enough to know that there is nothing to do.

A partial snapshot lacks the pods of other nodes, and may be stale. So its plan is used only if it takes no action, and
says and stores just what the last plan from a whole read did. Nothing then rests on it, and nothing can flap. What is
left to rule out is an action that only the pods of other nodes would bring about.
"""

from collections import Counter
from collections.abc import Iterable, Set
from datetime import datetime, timedelta

from pydantic_core import to_json

from gpuscaler.decide.placement.pod_classes import is_waiting
from gpuscaler.decide.view.gangs import MADE_TOGETHER, gangs_of
from gpuscaler.decide.view.work import job_key
from gpuscaler.diagnose.crashes import SEVERAL, Crashes
from gpuscaler.model.digests import digest
from gpuscaler.model.plan import NodeState, Plan, Verdict
from gpuscaler.model.pod import Pod
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import QuietPlan

WHOLE_READ_EVERY = timedelta(minutes=15)
"""The longest that a stuck watch cache, or a change on other nodes that no rule here foresees, can go unseen."""
_PODS_PER_LIST = 10
"""About how many pods can be read for the cost of one more request."""


def quiet_plan(snapshot: Snapshot, plan: Plan) -> QuietPlan | None:
    """Return what to store of a plan from a whole read, or None if the next reconcile is to read everything too."""
    ours = {node.name for node in plan.nodes}
    elsewhere = sum(bool(pod.node) and pod.node not in ours for pod in snapshot.cluster.pods)
    if plan.actions or elsewhere < _PODS_PER_LIST * len(ours) or _depends_on_other_nodes(snapshot, plan):
        return None
    declared = {name for group in snapshot.account.groups for name in group.declared_resources}
    return QuietPlan(at=snapshot.now, demand=demand_digest(snapshot.cluster.pods, declared), outcome=_outcome(plan))


def is_recent(quiet: QuietPlan, now: datetime) -> bool:
    return timedelta() <= now - quiet.at < WHOLE_READ_EVERY


def is_still_quiet(quiet: QuietPlan, snapshot: Snapshot, plan: Plan) -> bool:
    """Tell whether the plan from a partial snapshot may stand in for one from a whole read."""
    return not plan.actions and _outcome(plan) == quiet.outcome and not _depends_on_other_nodes(snapshot, plan)


def demand_digest(pods: Iterable[Pod], declared: Set[str]) -> str:
    """Digest which pods wait for a device, so that a new one leads to a whole read before any other list is made."""
    return digest(sorted(pod.uid for pod in pods if is_waiting(pod) and pod.wants_device(declared)), 8)


def _outcome(plan: Plan) -> str:
    """Digest what a plan reports and stores. Messages are left out, since they hold ages."""
    # Pods that ask for no device come and go all the time, and one that cannot be read may be on any node.
    pods = [(pod.name, pod.verdict, pod.why.reason) for pod in plan.pods if pod.why.reason is not Reason.NO_DEVICE]
    findings = [(found.subject, found.why.reason) for found in plan.findings if found.why.reason != Reason.UNREADABLE]
    nodes = [(node.instance, node.state, node.why.reason) for node in plan.nodes]
    events = [(event.key, event.dedupe_key) for event in plan.events]
    return digest([pods, findings, nodes, events, to_json(plan.memory).decode()], 8)


def _depends_on_other_nodes(snapshot: Snapshot, plan: Plan) -> bool:
    """Tell whether a change in the pods of other nodes could call for an action, with no change in ours."""
    now, states = snapshot.now, {node.name: node.state for node in plan.nodes}
    verdicts = {pod.name: pod.verdict for pod in plan.pods if pod.verdict is not Verdict.IGNORED}
    pods = [pod for pod in snapshot.cluster.pods if not pod.finished and (not pod.node or pod.node in states)]
    waiting = [pod for pod in pods if not pod.node and pod.key in verdicts]
    gangs = gangs_of(pods, snapshot.cluster.pod_groups)
    crashes = Crashes((), now)
    looping = Counter(pod.node for pod in pods if pod.containers and crashes.looping(pod))
    return (
        # Where a pod may go, if it has pod affinity, topology spread or a nomination, or seems to fit a ready node.
        any(pod.requirements.terms or pod.nominated or verdicts[pod.key] is Verdict.FITS for pod in waiting)
        # How many members a waiting gang lacks, unless all of them wait.
        or any(
            (gang.bound or len(gang.members) < gang.minimum) and any(pod.key in verdicts for pod in gang.waiting)
            for gang in gangs
        )
        # Whether a gang has become whole, which keeps its members from being evicted later.
        or any(now - pod.bound_at(now) <= 2 * MADE_TOGETHER for gang in gangs for pod in gang.bound)
        or any(
            record.attempt or record.failed_at or record.whole_at or record.led_at
            for record in snapshot.state.gangs.values()
        )
        # Whether a pod on an idle node is work, as it is once any member of its job uses a device.
        or any(states.get(pod.node) is NodeState.IDLE and job_key(pod) for pod in pods)
        # Where the pods of outdated or wasteful nodes can go, and what their PodDisruptionBudgets wait for.
        or any(finding.why.reason in (Reason.ROLLOUT, Reason.CONSOLIDATION) for finding in plan.findings)
        # Whether system pods that crash on one node run well on others.
        or any(count >= SEVERAL for count in looping.values())
    )
