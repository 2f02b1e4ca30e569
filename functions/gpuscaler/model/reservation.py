"""On-Demand Capacity Reservations and Capacity Blocks."""

from dataclasses import dataclass
from datetime import datetime, timedelta

_ULTRASERVERS = ("p6e-", "trn2u.", "trn3u.")
_GONE = ("expired", "cancelled", "cancelling", "failed", "payment-failed", "unsupported")


@dataclass(frozen=True, slots=True)
class Reservation:
    """An On-Demand Capacity Reservation or a Capacity Block."""

    id: str
    state: str = ""
    block: bool = False
    type: str = ""
    zone: str = ""
    total: int = 0
    available: int = 0
    starts: datetime | None = None
    ends: datetime | None = None
    unknown_because: str = ""
    """Why it could not be read, if so."""

    def __str__(self) -> str:
        return f"{'Capacity Block' if self.block else 'reservation'} {self.id}"

    def has_ended(self, now: datetime) -> bool:
        return self.state in _GONE or (self.ends is not None and now >= self.ends)

    @property
    def reclaimed(self) -> datetime | None:
        """Return when EC2 begins to terminate a Capacity Block's instances.

        Those of an ordinary reservation keep running, and are billed.
        """
        lead = timedelta(minutes=60 if self.type.startswith(_ULTRASERVERS) else 30)
        return self.ends - lead if self.block and self.ends else None
