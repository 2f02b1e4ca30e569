"""Write the intent to the state, then resize the group.

Auto Scaling's resizes have no idempotency token, and are read back with a delay. The next reconcile, after a crash or a
stale read, finds the intent and does not make the change again. Only a launch whose reply is lost is sent again, since
setting the same size twice changes nothing.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

from gpuscaler.aws.clients import ONCE_SECONDS, aws_errors
from gpuscaler.aws.groups import parse_group
from gpuscaler.aws.replies import Replies
from gpuscaler.errors import LeaseError, RefusedError, UnavailableError, UnreachableError
from gpuscaler.log import logger
from gpuscaler.model.actions import Cancel, InstanceStep, Launch
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import INTENT_LIFE, Intent
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.lease import HeldLease

Check: TypeAlias = Callable[[], object]
"""A last check, which raises to cancel the change. Only the call to AWS comes after it."""

_RESEND_PAUSES = (0.2, 1.0)
_RESEND_WITHIN = timedelta(seconds=10)
"""How long after the first call another may begin. It outlasts one read timeout, and other work waits meanwhile."""


def _no_check() -> None:
    pass


class Resizer:
    def __init__(self, clients: Clients, lease: HeldLease, snapshot: Snapshot) -> None:
        self._clients, self._lease = clients, lease
        self._now = snapshot.now
        self._sizes = {group.name: self._as_intended(group).size for group in snapshot.account.groups}

    def launch(self, action: Launch) -> None:
        group = self._unchanged(action.group)
        if not group.desired <= action.size <= group.maximum:
            raise UnavailableError(f"group {group.name} changed while deciding")
        self._resize(group, action.size, {}, self._grow, DesiredCapacity=action.size)

    def shrink(self, action: Cancel) -> None:
        group = self._unchanged(action.group)
        if action.size < max(group.placed, group.minimum):
            raise UnavailableError(f"group {group.name} delivered an instance while deciding")
        send = self._client.set_desired_capacity
        self._resize(group, action.size, {}, send, self._sizes[group.name], DesiredCapacity=action.size)

    def terminate(self, move: InstanceStep, check: Check) -> None:
        def send(**_: Any) -> None:
            self._client.terminate_instance_in_auto_scaling_group(
                InstanceId=move.instance, ShouldDecrementDesiredCapacity=move.decrement
            )

        self._move(move, ("InService", "Standby"), -move.decrement, "Terminating", send, check)

    def enter_standby(self, move: InstanceStep, check: Check) -> None:
        options = {"InstanceIds": [move.instance], "ShouldDecrementDesiredCapacity": True}
        self._move(move, ("InService",), -1, "EnteringStandby", self._client.enter_standby, check, **options)

    def exit_standby(self, move: InstanceStep) -> None:
        """Take an instance out of Standby. Auto Scaling raises the desired size itself."""
        self._move(move, ("Standby",), 1, "Pending", self._client.exit_standby, InstanceIds=[move.instance])

    @property
    def _client(self) -> Any:
        return self._clients.aws.resizing

    def _grow(self, **request: Any) -> None:
        """Raise a group's desired size, and send the same size again while it is unknown whether AWS has it."""
        name, clock = request["AutoScalingGroupName"], self._clients.clock
        what, give_up = f"resizing group {name} to {request['DesiredCapacity']}", clock.now() + _RESEND_WITHIN
        try:
            with aws_errors(what):
                self._client.set_desired_capacity(**request)
            return
        except (RefusedError, UnreachableError):
            raise
        except UnavailableError as error:
            unknown = error
        for pause in _RESEND_PAUSES:
            if clock.now() >= give_up or not self._lease.deadline.allows():
                break
            logger.warning(f"checking whether the size was set: {unknown}")
            clock.sleep(pause)
            # A refusal now says nothing of the first call, so it must not withdraw the intent.
            with suppress(UnavailableError), aws_errors(what):
                self._lease.save()
                group, intent = self._in_scale_mode(name), self._lease.state.intents[name]
                if group.desired == intent.size:
                    return
                if (
                    group.desired in intent.replaces
                    and group.size <= intent.size
                    and self._lease.outlasts(ONCE_SECONDS)
                ):
                    self._client.set_desired_capacity(**request)
                    return
        raise unknown

    def _move(
        self,
        move: InstanceStep,
        origins: tuple[str, ...],
        change: int,
        to: str,
        send: Callable[..., object],
        check: Check = _no_check,
        **options: Any,
    ) -> None:
        """Change an instance's lifecycle state, unless it has already changed: a second call would resize again."""
        group = self._unchanged(move.group)
        intended = self._as_intended(group)
        lifecycle = next(
            (instance.lifecycle for instance in intended.instances if instance.id == move.instance), "gone"
        )
        if lifecycle not in origins:
            raise UnavailableError(f"{move.instance} is {lifecycle}")
        if change and not group.minimum <= intended.desired + change <= group.maximum:
            raise UnavailableError(f"group {group.name} is at its {'maximum' if change > 0 else 'minimum'} size")
        self._resize(group, intended.desired + change, {move.instance: to}, send, check=check, **options)

    def _unchanged(self, name: str) -> Group:
        """Read the group again, and raise if its mode or size has changed since the snapshot.

        A desired size is absolute, so sending it after someone else's resize would undo theirs, and could terminate
        nodes.
        """
        group = self._in_scale_mode(name)
        if self._as_intended(group).size != self._sizes[name]:
            raise UnavailableError(f"the size of group {name} changed while deciding")
        return group

    def _in_scale_mode(self, name: str) -> Group:
        found = [parse_group(item, Replies(), {}) for item in self._clients.account.groups(name)]
        if not found or found[0].mode is not Mode.SCALE:
            raise UnavailableError(f"group {name} left scale mode while deciding")
        return found[0]

    def _as_intended(self, group: Group) -> Group:
        return self._lease.state.as_intended(group, self._now)

    def _resize(
        self,
        group: Group,
        size: int,
        moves: Mapping[str, str],
        send: Callable[..., object],
        unsure: int | None = None,
        check: Check = _no_check,
        **options: Any,
    ) -> None:
        now, before = self._clients.clock.now(), self._lease.state.intents
        stale = {group.desired}
        if (earlier := before.get(group.name)) and earlier.until > self._now:
            stale |= {earlier.size, *earlier.replaces}
            moves = {**earlier.moves, **moves}
        intent = Intent(size=size, replaces=tuple(sorted(stale - {size})), moves=dict(moves), until=now + INTENT_LIFE)
        self._lease.save(intents=before | {group.name: intent.but(unsure=unsure)})
        try:
            check()
        except UnavailableError:
            self._withdraw(before)
            raise
        if not self._lease.outlasts(ONCE_SECONDS):
            raise LeaseError(f"too little of the lease is left to resize group {group.name}")
        with self._clients.failing_calls.retried(f"resizing group {group.name} {sorted(options)}"):
            try:
                with aws_errors(f"resizing group {group.name} to {size}"):
                    send(AutoScalingGroupName=group.name, **options)
            except (RefusedError, UnreachableError):
                self._withdraw(before)
                raise
        self._lease.stage(intents=before | {group.name: intent})
        self._sizes[group.name] = self._as_intended(group).size

    def _withdraw(self, intents: Mapping[str, Intent]) -> None:
        """Restore the earlier intents. If that write fails, the next one does it."""
        self._lease.stage(intents=intents)
        with suppress(UnavailableError):
            self._lease.save()
