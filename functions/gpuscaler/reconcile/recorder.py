"""Keeps the decisions that are worth keeping, and stores them once the lease is free again."""

from collections.abc import Sequence

from gpuscaler.aws.clients import calling
from gpuscaler.log import logger
from gpuscaler.model.actions import Move, Step
from gpuscaler.model.digests import digest
from gpuscaler.model.plan import Plan
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.reconcile.recording import PREFIX, Recording
from gpuscaler.reconcile.system import System
from gpuscaler.wire.fields import Json


class Recorder:
    def __init__(self, system: System, events: Sequence[Json], gist: str) -> None:
        self._system, self._events = system, events
        self._kept: list[tuple[Snapshot, Plan]] = []
        self.gist = gist
        """A digest of the last plan's verdicts, states and actions."""

    def note(self, snapshot: Snapshot, plan: Plan) -> None:
        said = [(pod.name, pod.verdict, pod.why.reason) for pod in plan.pods if pod.why.reason != "NoDevice"]
        steps = [
            (each.kind, each.group) for each in plan.actions if not (isinstance(each, Move) and each.step is Step.WAIT)
        ]
        states = [(node.instance, node.state) for node in plan.nodes]
        gist = digest([said, states, steps], 8)
        # A dry run would take the same steps again at every tick.
        if gist != self.gist or (steps and not self._system.settings.dry_run):
            self._kept.append((snapshot, plan))
        self.gist = gist

    def note_crash(self, snapshot: Snapshot) -> None:
        """With an empty plan, so that `plan` can repeat the crash on a laptop."""
        self._kept.append((snapshot, Plan()))

    def store(self) -> None:
        system = self._system
        for snapshot, plan in self._kept if system.bucket else ():
            try:
                recording = Recording.of(self._events, system.settings, snapshot, plan)
                with calling("storing a recording"):
                    system.aws.s3.put_object(Bucket=system.bucket, Key=PREFIX + recording.name, Body=recording.packed())
            except Exception as error:  # Nothing here is worth a retry of the reconcile.
                logger.warning(f"a decision was not recorded: {error}")
                return
