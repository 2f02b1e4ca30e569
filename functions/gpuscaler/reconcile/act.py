"""Carry out a plan. An action that fails costs only itself."""

from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube.client import NOT_FOUND, path_of
from gpuscaler.log import logger
from gpuscaler.model.plan import Action, Launch, Mark, Plan, Tag
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.resize import Resizer
from gpuscaler.reconcile.system import System
from gpuscaler.reconcile.tagging import write_tags


def act(system: System, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> None:
    """A failed resize is raised once every action has been tried, so that the message is delivered again.

    Any other action is left to the next tick.
    """
    actor, failures = _Actor(system, lease, snapshot, plan), []
    for action in plan.actions:
        fields = {"action": action.kind, "group": action.group, "reason": action.why.reason}
        if system.settings.dry_run:
            logger.info(f"dry run: would {action.why.message}", extra=fields)
            continue
        lease.keep()
        try:
            actor.take(action)
        except UnavailableError as error:
            logger.error(f"could not {action.why.message}: {error}", extra=fields)
            failures += [error] if isinstance(action, Launch) else []
        else:
            logger.info(action.why.message, extra=fields)
    if failures:
        raise failures[0]


class _Actor:
    def __init__(self, system: System, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> None:
        self._system, self._plan = system, plan
        self._groups = {group.name: group for group in snapshot.account.groups}
        self._resizer = Resizer(system, lease, snapshot)

    def take(self, action: Action) -> None:
        match action:
            case Launch():
                self._resizer.launch(action, loads=dict(self._plan.loads))
            case Tag():
                write_tags(self._system.aws, self._groups[action.group], action)
            case Mark():
                self._mark(action)

    def _mark(self, action: Mark) -> None:
        patch = {"metadata": {"labels": action.labels, "annotations": action.annotations}}
        try:
            self._system.kube.write("PATCH", path_of("nodes", name=action.node), patch)
        except RefusedError as error:
            if error.code != NOT_FOUND:
                raise
