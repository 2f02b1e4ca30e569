"""Carry out a plan. An action that fails costs only itself."""

from gpuscaler.errors import UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.plan import Plan
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.resize import Resizer
from gpuscaler.reconcile.system import System


def act(system: System, lease: HeldLease, snapshot: Snapshot, plan: Plan) -> None:
    """Raises the first failure once every action has been tried, so that the message is delivered again."""
    resizer = Resizer(system, lease, snapshot)
    failures = []
    for action in plan.actions:
        fields = {"action": action.kind, "group": action.group, "reason": action.why.reason}
        if system.settings.dry_run:
            logger.info(f"dry run: would {action.why.message}", extra=fields)
            continue
        try:
            resizer.launch(action, loads=dict(plan.loads))
        except UnavailableError as error:
            logger.error(f"could not {action.why.message}: {error}", extra=fields)
            failures.append(error)
        else:
            logger.info(action.why.message, extra=fields)
    if failures:
        raise failures[0]
