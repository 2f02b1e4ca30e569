"""Write the intent, then resize.

A change of size has no token and is read back with a delay. Whoever runs next, after a crash or beside a stale
read, finds the intent and does not make the change again.
"""

from collections.abc import Callable

from gpuscaler.aws.clients import ONCE_SECONDS, calling
from gpuscaler.aws.groups import Replies, parse_group
from gpuscaler.errors import LeaseError, RefusedError, UnavailableError
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.plan import Cancel, Launch
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import INTENT_LIFE, Intent
from gpuscaler.reconcile.lease import HeldLease
from gpuscaler.reconcile.system import System


class Resizer:
    def __init__(self, system: System, lease: HeldLease, snapshot: Snapshot) -> None:
        self._system, self._lease = system, lease
        self._now = snapshot.now
        self._sizes = {group.name: self._as_intended(group).size for group in snapshot.account.groups}

    def launch(self, action: Launch) -> None:
        group = self._unchanged(action.group)
        if action.size > group.maximum:
            raise UnavailableError(f"the maximum of group {group.name} was lowered while deciding")
        self._set_size(group, action.size)

    def shrink(self, action: Cancel) -> None:
        group = self._unchanged(action.group)
        if action.size < max(group.placed, group.minimum):
            raise UnavailableError(f"group {group.name} delivered an instance while deciding")
        self._set_size(group, action.size)

    def _set_size(self, group: Group, size: int) -> None:
        client = self._system.aws.resizing
        self._resize(
            group, size, lambda: client.set_desired_capacity(AutoScalingGroupName=group.name, DesiredCapacity=size)
        )

    def _unchanged(self, name: str) -> Group:
        """The size is absolute, so sending it after someone else's resize would undo theirs, and could end nodes."""
        found = [parse_group(item, Replies(), {}) for item in self._system.account.groups(name)]
        if not found or found[0].mode is not Mode.SCALE:
            raise UnavailableError(f"group {name} left scale mode while deciding")
        if self._as_intended(found[0]).size != self._sizes[name]:
            raise UnavailableError(f"the size of group {name} changed while deciding")
        return found[0]

    def _as_intended(self, group: Group) -> Group:
        return self._lease.state.as_intended(group, self._now)

    def _resize(self, group: Group, size: int, send: Callable[[], object]) -> None:
        now, before = self._system.clock.now(), self._lease.state.intents
        stale = {group.desired}
        if (earlier := before.get(group.name)) and earlier.until > now:
            stale |= {earlier.size, *earlier.replaces}
        intent = Intent(size=size, replaces=tuple(sorted(stale - {size})), until=now + INTENT_LIFE)
        self._lease.save(intents=before | {group.name: intent})
        if not self._lease.outlasts(ONCE_SECONDS):
            raise LeaseError(f"too little of the lease is left to resize group {group.name}")
        try:
            with calling(f"resizing group {group.name} to {size}"):
                send()
        except RefusedError:
            self._lease.save(intents=before)
            raise
        self._sizes[group.name] = size
