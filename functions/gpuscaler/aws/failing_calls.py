"""Tell an error that closes one group from an error that is retried.

Closing a group sends its pods to a more expensive one, so only an error that is known to be about the group does that
at once. Any other is retried, but not for ever, since one group must not stop the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from gpuscaler.clock import Clock
from gpuscaler.errors import LastingError, RefusedError, UnavailableError
from gpuscaler.model.digests import digest
from gpuscaler.model.state import FailingCall

RETRY_LIMIT = timedelta(minutes=3)
_FORGOTTEN_AFTER = timedelta(minutes=3)
"""Longer than the pause between two tries, which is at most an intent's life and a tick."""
_MAX_KEPT = 200

_LASTING_CODES = frozenset(
    (
        # Auto Scaling: the group is gone, or the size is outside its limits.
        "ValidationError",
        # EC2: the group's launch template or reservation does not exist.
        "InvalidLaunchTemplateId.Malformed",
        "InvalidLaunchTemplateId.NotFound",
        "InvalidLaunchTemplateId.VersionNotFound",
        "InvalidLaunchTemplateName.MalformedException",
        "InvalidLaunchTemplateName.NotFoundException",
        "InvalidCapacityReservationId.Malformed",
        "InvalidCapacityReservationId.NotFound",
        # EC2: there is no capacity or quota to start a stopped instance.
        "InsufficientCapacity",
        "InsufficientHostCapacity",
        "InsufficientInstanceCapacity",
        "InstanceLimitExceeded",
        "ReservationCapacityExceeded",
        "VcpuLimitExceeded",
        # EC2: an instance's spot request has expired.
        "InvalidSpotInstanceRequestID.NotFound",
        # EKS: the managed node group does not exist.
        "InvalidParameterException",
        "ResourceNotFoundException",
        # IAM knows the caller, and a policy denies it this call.
        "AccessDenied",
        "AccessDeniedException",
        "UnauthorizedOperation",
    )
)


def is_lasting(error: UnavailableError) -> bool:
    """Return whether AWS is known to have refused a call for what it names, and so would refuse it again."""
    return isinstance(error, LastingError) or (isinstance(error, RefusedError) and error.code in _LASTING_CODES)


class FailingCalls:
    """The calls about one group that have failed at each recent try. The state carries them between reconciles."""

    def __init__(self, clock: Clock) -> None:
        self.calls: dict[str, FailingCall] = {}
        self._clock = clock

    @contextmanager
    def retried(self, call: str) -> Iterator[None]:
        """Raise LastingError in place of an error that is known to last, or that has lasted for the retry limit."""
        key = digest(call, 6)
        try:
            yield
        except UnavailableError as error:
            now, earlier = self._clock.now(), self.recent().get(key)
            since = earlier.since if earlier else now
            self.calls[key] = FailingCall(since=since, last=now)
            if is_lasting(error) or now - since >= RETRY_LIMIT:
                raise LastingError(str(error)) from None
            raise
        self.calls.pop(key, None)

    def recent(self) -> dict[str, FailingCall]:
        now, calls = self._clock.now(), list(self.calls.items())
        recent = [
            (key, call) for key, call in calls if call.since <= call.last and abs(now - call.last) < _FORGOTTEN_AFTER
        ]
        return dict(recent[:_MAX_KEPT])
