"""Taking one step of an instance's way out of service, or back in."""

from collections.abc import Callable, Iterable

from gpuscaler.aws.clients import calling
from gpuscaler.decide.members import holds_device
from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube import node_writes
from gpuscaler.kube.client import NODES, PODS, TOO_MANY, UNFINISHED
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.nodes import instance_of
from gpuscaler.log import logger
from gpuscaler.model import marks
from gpuscaler.model.actions import Move, Purpose, Quarantine, Step
from gpuscaler.model.group import Heading
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.resize import Resizer
from gpuscaler.reconcile.system import System
from gpuscaler.wire.fields import stamp


class Mover:
    def __init__(self, system: System, lease: HeldLease, snapshot: Snapshot, resizer: Resizer) -> None:
        self._system, self._kube, self._lease, self._resizer = system, system.kube, lease, resizer
        self._declared = {name for group in snapshot.account.groups for name in group.declared_resources}
        self._headings = {each.id: each.heading for group in snapshot.account.groups for each in group.instances}

    def take(self, move: Move) -> None:
        steps: dict[Step, Callable[[Move], None]] = {
            Step.TAINT: self._taint,
            Step.EVICT: self._evict,
            Step.TERMINATE: self._terminate,
            Step.STANDBY: self._standby,
            Step.HALT: self._halt,
            Step.BOOT: self._boot,
            Step.REJOIN: self._resizer.exit_standby,
            Step.SETTLE: lambda move: self._head(move, Heading.UP),
        }
        if move.step is not Step.WAIT:
            steps[move.step](move)

    def restore(self, node: str) -> None:
        """Its idle time starts again, so that it is not tainted anew at the next tick."""
        cleared = dict.fromkeys((marks.LEAVING_SINCE, marks.IDLE_SINCE, marks.ENDS_AT))
        node_writes.set_taints(self._kube, node, dict.fromkeys(marks.OUR_TAINTS), cleared)

    def quarantine(self, action: Quarantine, pods: Iterable[Pod]) -> None:
        node_writes.set_taints(self._kube, action.node, {marks.UNHEALTHY_TAINT: action.why.reason}, {})
        for pod in pods:
            self._lease.keep()
            node_writes.evict(self._kube, pod)

    def _taint(self, move: Move) -> None:
        since = {marks.LEAVING_SINCE: stamp(self._system.clock.now())}
        node_writes.set_taints(self._kube, str(move.node), {marks.LEAVING_TAINT: move.purpose}, since)

    def _evict(self, move: Move) -> None:
        for pod in self._pods_as_decided(move):
            if pod.key not in move.evict:
                continue
            self._lease.keep()
            try:
                node_writes.evict(self._kube, pod)
            except RefusedError as error:
                if move.purpose is not Purpose.IDLE:
                    logger.warning(f"{pod.key} stays for now: {error}")
                    continue
                if error.code == TOO_MANY:
                    self.restore(str(move.node))
                raise

    def _terminate(self, move: Move) -> None:
        self._pods_as_decided(move)
        self._resizer.terminate(move)
        if move.node:
            node_writes.delete_node(self._kube, move.node)

    def _standby(self, move: Move) -> None:
        self._head(move, Heading.STOP)
        self._pods_as_decided(move)
        self._resizer.enter_standby(move)

    def _halt(self, move: Move) -> None:
        try:
            self._pods_as_decided(move)
        except _ChangedError:
            if move.node:  # The next reconcile then takes it off standby.
                self.restore(move.node)
            raise
        with calling(f"stopping {move.instance}"):
            self._system.aws.ec2.stop_instances(InstanceIds=[move.instance])
        if move.node:
            node_writes.delete_node(self._kube, move.node)

    def _boot(self, move: Move) -> None:
        if move.node:  # It still shows the devices of its last boot.
            node_writes.delete_node(self._kube, move.node)
        if self._headings[move.instance] is not Heading.START:
            self._lease.note_start(move.instance)
            self._head(move, Heading.START)
        try:
            with calling(f"starting {move.instance}"):
                self._system.aws.ec2_once.start_instances(InstanceIds=[move.instance])
        except RefusedError as error:
            if error.code not in ("RequestLimitExceeded", "IncorrectInstanceState"):
                self._head(move, Heading.SPENT)
                self._lease.note_start(move.instance, undone=True)
            raise

    def _head(self, move: Move, heading: Heading) -> None:
        value = f"{heading} {stamp(self._system.clock.now())}"
        with calling(f"tagging {move.instance}"):
            self._system.aws.ec2.create_tags(
                Resources=[move.instance], Tags=[{"Key": marks.HEADING_TAG, "Value": value}]
            )

    def _pods_as_decided(self, move: Move) -> list[Pod]:
        """The node's pods, read again. Raises if it has any that the decision did not know of."""
        if not move.node:
            joined = (instance_of(item) for item in self._kube.items(NODES)) if move.decrement else ()
            if move.instance in joined:
                raise _ChangedError(f"{move.instance} has just joined")
            return []
        cluster = ClusterBuilder()
        cluster.add("Pod", self._kube.items(PODS, f"spec.nodeName={move.node},{UNFINISHED}"))
        found = cluster.build()
        new = [pod for pod in found.pods if not pod.is_daemon and pod.uid not in move.despite]
        if move.purpose is Purpose.IDLE and any(holds_device(pod, self._declared) for pod in new):
            self.restore(move.node)
        if (new and move.purpose is not Purpose.INTERRUPTED) or found.unreadable:
            raise _ChangedError(f"{(new[0].key if new else found.unreadable[0].name)} has just landed on {move.node}")
        return list(found.pods)


class _ChangedError(UnavailableError):
    pass
