"""The lines of usage and the events in a log, each once, whatever order they come in."""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from gpuscaler.errors import InputError
from gpuscaler.model import usage_line
from gpuscaler.parsing.fields import Json, get_time

T = TypeVar("T")

_UPKEEP = ("protect", "unprotect", "steer", "tag", "mark")
"""The actions that neither bring nor take a node or a pod. They are history only when they fail."""


@lru_cache(maxsize=2**16)
def _shared(value: T) -> T:
    """Return an equal value that was seen before, since most rows repeat those of the last line."""
    return value


def _time(value: object) -> datetime | None:
    try:
        return get_time({"time": value}, "time")
    except InputError as error:
        raise ValueError(str(error)) from None


_Time = Annotated[datetime, BeforeValidator(_time)]
_Amount = Annotated[float, Field(ge=0, le=10**9)]
_Count = Annotated[int, Field(ge=0, le=10**6)]


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel)


class _Versioned(_Line):
    version: int


class CostRow(_Line):
    namespace: str
    hourly: _Amount
    gpus: _Amount


class Sample(_Line):
    """One line of usage."""

    at: _Time
    cluster: str = ""
    costs: tuple[Annotated[CostRow, AfterValidator(_shared)], ...]
    unpriced: _Count = 0
    pods: tuple[Annotated[tuple[str, _Amount, _Amount, _Amount, str, _Count], AfterValidator(_shared)], ...] = ()
    """Each is a namespace, GPUs, CPUs, GiB of memory, a GPU model, and how many pods are like that."""
    more_pods: _Count = 0


class Entry(_Line):
    """One line that tells of an event, an action or an error."""

    timestamp: _Time
    level: str = "INFO"
    message: str
    event: str = ""
    action: str = ""
    reason: str = ""
    group: str = ""
    instance: str = ""
    node: str = ""
    pods: tuple[str, ...] = ()
    pod_count: _Count = 0
    hourly_price: _Amount | None = None

    @property
    def what(self) -> str:
        if self.event or not self.action:
            return self.event or "Error"
        return f"{self.action} failed" if self.level == "ERROR" else self.action


class Log:
    """What has been read so far."""

    def __init__(self) -> None:
        self.samples: dict[datetime, Sample] = {}
        self.entries: set[Entry] = set()
        self.clusters: set[str] = set()
        self.lines = 0
        """How many lines of gpuscaler's there were, of any kind."""
        self.damaged = 0
        self.newer = 0
        """How many lines of usage have a version that this release does not know."""
        self.cut_at: datetime | None = None
        """The time at which reading stopped, if a limit stopped it."""

    def add(self, line: Json) -> None:
        self.lines += 1
        usage, action = line.get(usage_line.KEY), line.get("action")
        try:
            if isinstance(usage, dict) and _Versioned.model_validate(usage).version > usage_line.VERSION:
                self.newer += 1
            elif usage is not None:
                sample = Sample.model_validate(usage)
                self.samples[sample.at] = sample
                self.clusters |= {sample.cluster} - {""}
            elif line.get("event") or line.get("level") == "ERROR" or (action and action not in _UPKEEP):
                self.entries.add(Entry.model_validate({key: value for key, value in line.items() if value is not None}))
        except ValidationError:
            self.damaged += 1
