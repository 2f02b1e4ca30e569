"""Collect the decisions that are worth recording, and store them in S3 once the lease is released."""

from collections.abc import Sequence

from gpuscaler.aws.clients import aws_errors
from gpuscaler.log import logger
from gpuscaler.model.actions import InstanceStep, Step
from gpuscaler.model.digests import digest
from gpuscaler.model.plan import Plan
from gpuscaler.model.reason import Reason
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import RECORDINGS_PREFIX
from gpuscaler.offline.recording import Recording
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.clients import Clients


class Recorder:
    def __init__(self, clients: Clients, events: Sequence[Json], plan_digest: str) -> None:
        self._clients, self._events = clients, events
        self._kept: list[tuple[Snapshot, Plan]] = []
        self.plan_digest = plan_digest
        """A digest of the last plan's verdicts, states and actions."""

    def note(self, snapshot: Snapshot, plan: Plan) -> None:
        """Keep a decision if it differs from the last one, or takes an action."""
        said = [(pod.name, pod.verdict, pod.why.reason) for pod in plan.pods if pod.why.reason is not Reason.NO_DEVICE]
        steps = [
            (action.kind, action.group)
            for action in plan.actions
            if not (isinstance(action, InstanceStep) and action.step is Step.WAIT)
        ]
        states = [(node.instance, node.state) for node in plan.nodes]
        plan_digest = digest([said, states, steps], 8)
        # A dry run would take the same steps again at every tick.
        if plan_digest != self.plan_digest or (steps and not self._clients.settings.dry_run):
            self._kept.append((snapshot, plan))
        self.plan_digest = plan_digest

    def note_crash(self, snapshot: Snapshot) -> None:
        """Keep the snapshot of a decision that raised, with an empty plan, so that `plan` can reproduce the error."""
        self._kept.append((snapshot, Plan()))

    def store(self) -> None:
        clients = self._clients
        for snapshot, plan in self._kept if clients.bucket else ():
            try:
                recording = Recording.of(self._events, clients.settings, snapshot, plan)
                with aws_errors("storing a recording"):
                    clients.aws.s3.put_object(
                        Bucket=clients.bucket, Key=RECORDINGS_PREFIX + recording.name, Body=recording.packed()
                    )
            except Exception as error:  # Nothing here is worth a retry of the reconcile.
                logger.warning(f"a decision was not recorded: {error}")
                return
