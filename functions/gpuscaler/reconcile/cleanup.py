"""Carry out a cleanup. A step that fails stops only the steps that are unsafe without it."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import partial

from gpuscaler.aws.clients import aws_errors, batches
from gpuscaler.decide.upkeep.cleanup import Cleanup, Unmarking, Unprotection, plan_cleanup
from gpuscaler.errors import LeaseError, UnavailableError
from gpuscaler.kube.node_writes import patch_node, set_taints
from gpuscaler.kube.state_store import StateStore
from gpuscaler.model import well_known
from gpuscaler.model.actions import Tag
from gpuscaler.model.formatting import abbreviate, pluralize
from gpuscaler.model.frozen import EMPTY
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.inventory import read_inventory
from gpuscaler.reconcile.tagging import write_tags

_STATE_TRIES = 5


def clean_up(
    clients: Clients, say: Callable[[str], None], *, dry_run: bool = False, keep_tags: bool = False, force: bool = False
) -> bool:
    """Remove gpuscaler's taints, annotations, tags and protection, reporting each step. Return False if any is left."""
    found, unread = read_inventory(clients)
    plan = plan_cleanup(found, keep_tags, force)
    # These come first, since the steps erase the record of which instances we stopped.
    for why in plan.notes:
        say(f"warning: {why.message}")
    problems = [*unread, *(why.message for why in plan.refusals)]
    for problem in problems:
        say(f"error: {problem}")
    cleaner = _Cleaner(clients, say, dry_run)
    cleaner.carry_out(plan)
    if problems or cleaner.failures:
        say("Some marks are left. Mend each error, then run this again.")
        return False
    if not cleaner.steps:
        say("Nothing to lift.")
    return True


class _Cleaner:
    def __init__(self, clients: Clients, say: Callable[[str], None], dry_run: bool) -> None:
        self._clients, self._say, self._dry_run = clients, say, dry_run
        self.steps = self.failures = 0

    def carry_out(self, plan: Cleanup) -> None:
        still_protected = {
            instance for unprotection in plan.unprotections for instance in self._unprotect(unprotection)
        }
        for group, keys in plan.group_tags:
            what = f"delete {pluralize(len(keys), 'tag')} of ours from group {group.name}"
            action = Tag(group.name, EMPTY, keys, Why(Reason.CLEANUP, what))
            self._step(what, partial(write_tags, self._clients.aws, group, action))
        for instance in plan.standby_phases:
            self._step(
                f"delete the tag {well_known.STANDBY_PHASE_TAG} from {instance}",
                partial(self._delete_standby_phase, instance),
            )
        for unmarking in plan.unmarkings:
            staying = (well_known.PROTECTED,) if unmarking.instance in still_protected else ()
            due = replace(unmarking, annotations=tuple(key for key in unmarking.annotations if key not in staying))
            if lifted := (*due.taints, *due.annotations, *due.labels):
                self._step(f"take {', '.join(lifted)} off node {due.node}", partial(self._unmark, due))
        if disowned := plan.disowned - still_protected:
            what = f"take {abbreviate(sorted(disowned))} off the state's list of protected instances"
            self._step(what, partial(self._disown, disowned))

    def _step(self, what: str, call: Callable[[], object]) -> bool:
        self.steps += 1
        if self._dry_run:
            self._say(f"would {what}")
            return True
        try:
            with aws_errors("the call"):
                call()
        except (UnavailableError, LeaseError) as error:
            self.failures += 1
            self._say(f"error: could not {what}: {error}")
            return False
        self._say(f"done: {what}")
        return True

    def _unprotect(self, due: Unprotection) -> Sequence[str]:
        """Lift one group's protection. Return the instances that may still have it."""
        aws, left = self._clients.aws, list[str]()
        if due.size is not None and not self._step(
            f"raise the desired size of group {due.group} to {due.size} before lifting its protection",
            partial(aws.resizing.set_desired_capacity, AutoScalingGroupName=due.group, DesiredCapacity=due.size),
        ):
            return due.instances
        lift = partial(aws.autoscaling.set_instance_protection, AutoScalingGroupName=due.group)
        for batch in batches(due.instances, 50):
            what = f"lift scale-in protection from {', '.join(batch)} in group {due.group}"
            if not self._step(what, partial(lift, InstanceIds=batch, ProtectedFromScaleIn=False)):
                left += batch
        return left

    def _delete_standby_phase(self, instance: str) -> None:
        self._clients.aws.ec2.delete_tags(Resources=[instance], Tags=[{"Key": well_known.STANDBY_PHASE_TAG}])

    def _unmark(self, due: Unmarking) -> None:
        if due.taints:
            set_taints(self._clients.kube, due.node, dict.fromkeys(due.taints), {})
        if due.annotations:
            # One patch, so that the label never outlives the annotation which says that it is ours.
            metadata = {"labels": dict.fromkeys(due.labels), "annotations": dict.fromkeys(due.annotations)}
            patch_node(self._clients.kube, due.node, {"metadata": metadata})

    def _disown(self, instances: Set[str]) -> None:
        """Take instances off the state's protected list, or a later protection by the operator would count as ours."""
        store = StateStore(self._clients.kube, self._clients.clock, dry_run=False)
        for tries_left in reversed(range(_STATE_TRIES)):
            seen = store.read()
            kept = tuple(instance for instance in seen.state.protected if instance not in instances)
            try:
                if kept != seen.state.protected:
                    store.replace(seen, seen.state.but(protected=kept))
                return
            except LeaseError:
                if not tries_left:
                    raise
