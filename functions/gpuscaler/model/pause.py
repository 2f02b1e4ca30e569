"""A pause of gpuscaler's actions, and which actions it forbids. docs/runbook.md gives the reasons for each."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import AwareDatetime

from gpuscaler.model.actions import (
    Action,
    Cancel,
    DeleteNode,
    Evidence,
    InstanceStep,
    Launch,
    PatchNode,
    Protect,
    SetSparseTaint,
    Start,
    Step,
    Tag,
    Untaint,
)
from gpuscaler.model.formatting import clock_time
from gpuscaler.model.reason import Reason
from gpuscaler.model.well_known import NAMESPACE, PAUSE
from gpuscaler.model.why import Why

RESUME = "gpuscaler resume"


@dataclass(frozen=True, slots=True)
class Pause:
    """A pause as it is stored. One that cannot be understood has no end, and holds launches too."""

    until: AwareDatetime | None = None
    removals_only: bool = False
    fault: str = ""
    """Why it cannot be understood."""

    @property
    def reason(self) -> Reason:
        return Reason.PAUSED if self.until else Reason.PAUSE_UNREADABLE

    def is_in_force(self, now: datetime) -> bool:
        return self.until is None or now < self.until

    def named(self, now: datetime) -> Why:
        """Name the pause. The message continues "it is kept by ..."."""
        end = f"until {clock_time(self.until, now)}" if self.until else "that cannot be understood"
        return Why(self.reason, f"a pause {end}")

    def described(self, now: datetime) -> Why:
        """Say what is paused, and how to end the pause."""
        if self.until is None:
            message = (
                f"launches and removals are paused with no end, since the annotation {PAUSE} of the namespace "
                f"{NAMESPACE} cannot be understood: {self.fault}"
            )
            return Why(self.reason, message, RESUME)
        what = "removals" if self.removals_only else "launches and removals"
        return Why(self.reason, f"{what} are paused until {clock_time(self.until, now)}", RESUME)

    def forbids(self, action: Action) -> bool:
        """Tell whether the pause holds the action back. It holds any kind that is not named here."""
        match action:
            case Protect() | Untaint() | PatchNode() | DeleteNode() | SetSparseTaint(away=False):
                return False
            case Start(step=Step.REJOIN | Step.SETTLE):  # The instance runs already.
                return False
            case Launch() | Cancel() | Start() | Tag():
                return not self.removals_only
            case InstanceStep() if action.grounds.evidence is Evidence.INTERRUPTION:
                return action.step is Step.TERMINATE
        return True
