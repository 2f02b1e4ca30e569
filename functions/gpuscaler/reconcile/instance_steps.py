"""Take one step of draining, terminating, stopping or starting an instance."""

from collections.abc import Callable, Iterable
from functools import cached_property

from gpuscaler.aws.clients import aws_errors
from gpuscaler.aws.failing_calls import is_lasting
from gpuscaler.decide.disruption.evidence import why_must_stay
from gpuscaler.decide.view.node import tenants
from gpuscaler.decide.view.work import Work
from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube import kinds, node_writes
from gpuscaler.kube.client import TOO_MANY, UNFINISHED
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.log import logger
from gpuscaler.model import well_known
from gpuscaler.model.actions import InstanceStep, Purpose, Quarantine, Step
from gpuscaler.model.group import StandbyPhase
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.resize import Resizer


class InstanceStepper:
    def __init__(self, clients: Clients, lease: HeldLease, snapshot: Snapshot, resizer: Resizer) -> None:
        self._clients, self._kube, self._lease, self._resizer = clients, clients.kube, lease, resizer
        self._snapshot = snapshot
        self._instances = {instance.id: instance for group in snapshot.account.groups for instance in group.instances}

    def take(self, move: InstanceStep) -> None:
        steps: dict[Step, Callable[[InstanceStep], None]] = {
            Step.TAINT: self._taint,
            Step.EVICT: self._evict,
            Step.TERMINATE: self._terminate,
            Step.STANDBY: self._standby,
            Step.HALT: self._halt,
            Step.BOOT: self._boot,
            Step.REJOIN: self._resizer.exit_standby,
            Step.SETTLE: lambda move: self._set_standby_phase(move, StandbyPhase.UP),
        }
        if move.step is not Step.WAIT:
            steps[move.step](move)

    def restore(self, node: str) -> None:
        """Remove our taints from a Node, and restart its idle timer so that it is not tainted again at once."""
        cleared = dict.fromkeys((well_known.LEAVING_SINCE, well_known.IDLE_SINCE, well_known.ENDS_AT))
        node_writes.set_taints(self._kube, node, dict.fromkeys(well_known.OUR_TAINTS), cleared)

    def quarantine(self, action: Quarantine, pods: Iterable[Pod]) -> None:
        """Taint a Node as unhealthy, and evict these pods."""
        node_writes.set_taints(self._kube, action.node, {well_known.UNHEALTHY_TAINT: action.why.reason}, {})
        self._evict_each(pods, action.node, voluntary=False)

    def _taint(self, move: InstanceStep) -> None:
        since = {well_known.LEAVING_SINCE: rfc3339(self._clients.clock.now())}
        node_writes.set_taints(self._kube, str(move.node), {well_known.LEAVING_TAINT: move.purpose}, since)

    def _evict(self, move: InstanceStep) -> None:
        pods = [pod for pod in self._check_again(move) if pod.key in move.evict]
        self._evict_each(pods, str(move.node), voluntary=move.purpose is Purpose.IDLE)

    def _evict_each(self, pods: Iterable[Pod], node: str, voluntary: bool) -> None:
        """Try to evict every pod, and then raise the first error. A PDB's refusal cancels a voluntary removal."""
        errors = []
        for pod in pods:
            self._lease.keep()
            try:
                node_writes.evict(self._kube, pod)
            except UnavailableError as error:
                if not isinstance(error, RefusedError) or error.code != TOO_MANY:
                    errors.append(error)
                elif voluntary:
                    self.restore(node)
                    raise
                logger.warning(f"{pod.key} stays for now: {error}")
        if errors:
            raise errors[0]

    def _terminate(self, move: InstanceStep) -> None:
        self._resizer.terminate(move, lambda: self._check_again(move))
        if move.node:
            node_writes.delete_node(self._kube, move.node)

    def _standby(self, move: InstanceStep) -> None:
        self._set_standby_phase(move, StandbyPhase.STOP)
        self._resizer.enter_standby(move, lambda: self._check_again(move))

    def _halt(self, move: InstanceStep) -> None:
        try:
            self._check_again(move)
        except _ChangedError:
            if move.node:  # The next reconcile then takes it off standby.
                self.restore(move.node)
            raise
        with aws_errors(f"stopping {move.instance}"):
            self._clients.aws.ec2.stop_instances(InstanceIds=[move.instance])
        if move.node:
            node_writes.delete_node(self._kube, move.node)

    def _boot(self, move: InstanceStep) -> None:
        if move.node:  # It still shows the devices of its last boot.
            node_writes.delete_node(self._kube, move.node)
        if self._instances[move.instance].standby_phase is not StandbyPhase.START:
            self._lease.note_start(move.instance)
            self._set_standby_phase(move, StandbyPhase.START)
        try:
            with aws_errors(f"starting {move.instance}"):
                self._clients.aws.ec2_once.start_instances(InstanceIds=[move.instance])
        except RefusedError as error:
            if is_lasting(error):  # Any other is retried until the start times out.
                self._set_standby_phase(move, StandbyPhase.SPENT)
                self._lease.note_start(move.instance, undone=True)
            raise

    def _set_standby_phase(self, move: InstanceStep, standby_phase: StandbyPhase) -> None:
        value = f"{standby_phase} {rfc3339(self._clients.clock.now())}"
        with aws_errors(f"tagging {move.instance}"):
            self._clients.aws.ec2.create_tags(
                Resources=[move.instance], Tags=[{"Key": well_known.STANDBY_PHASE_TAG, "Value": value}]
            )

    def _check_again(self, move: InstanceStep) -> list[Pod]:
        """Read the node and its pods again, and return the pods. Raise if the gate would no longer let the node go."""
        if self._instances[move.instance].power == "stopped":
            return []
        cluster = ClusterBuilder()
        if not move.node:
            cluster.add(kinds.NODE, self._kube.items(kinds.NODE.path()))
            found, known = cluster.build(), self._snapshot.cluster
            new = {node.name for node in found.nodes if node.instance in ("", move.instance)}
            if new - {node.name for node in known.nodes} or not set(found.unreadable) <= set(known.unreadable):
                raise _ChangedError(f"{move.instance} may have just joined")
            return []
        cluster.add(kinds.NODE, filter(None, [self._kube.get(kinds.NODE.path(name=move.node))]))
        cluster.add(kinds.POD, self._kube.items(kinds.POD.path(), f"spec.nodeName={move.node},{UNFINISHED}"))
        found, now = cluster.build(), self._clients.clock.now()
        if blocker := why_must_stay(next(iter(found.nodes), None), found.pods, move.grounds, self._work, now):
            if move.purpose is Purpose.IDLE:
                self.restore(move.node)
            raise _ChangedError(f"{move.node} is now kept by {blocker.message}")
        landed = [pod.key for pod in tenants(found.pods, now) if pod.uid not in move.despite]
        landed += [problem.name for problem in found.unreadable if not problem.bound]
        if landed and move.purpose is not Purpose.INTERRUPTED:
            raise _ChangedError(f"{landed[0]} has just landed on {move.node}")
        return list(found.pods)

    @cached_property
    def _work(self) -> Work:
        return Work.of(self._snapshot.cluster.pods)


class _ChangedError(UnavailableError):
    """The node has changed since the decision, so the step is not taken."""
