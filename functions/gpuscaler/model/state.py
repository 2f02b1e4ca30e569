"""What one reconcile leaves for the next. It is stored in a ConfigMap, and docs/interface.md gives the format."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gpuscaler.model.formatting import shortened
from gpuscaler.model.group import Group, StandbyPhase

INTENT_LIFE = timedelta(seconds=90)
_MOVES_FROM = {"Terminating": ("InService", "Standby"), "EnteringStandby": ("InService",), "Pending": ("Standby",)}
_Message = Annotated[str, AfterValidator(shortened)]


class Stored(BaseModel):
    """The base of every value in the state ConfigMap."""

    # Unknown keys are kept, so an older release that runs beside a newer one does not strip its additions.
    model_config = ConfigDict(
        frozen=True, extra="allow", alias_generator=to_camel, validate_by_name=True, defer_build=True
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Lease(Stored):
    """The lock that lets one reconcile act at a time."""

    holder: str
    until: AwareDatetime


class Finished(Stored):
    """The last reconcile that ran to its end."""

    began: AwareDatetime
    queue: str
    """The queue whose messages started it. `began` is only comparable with the clock of that queue."""
    tick: AwareDatetime | None = None
    """When the last one-minute tick was sent to that queue."""
    wake_up: AwareDatetime | None = None
    """When the last delayed message that was sent to that queue is due."""
    notices: dict[str, AwareDatetime] = {}
    """By a digest of a recent notice from that queue, when the last reconcile that was given it began."""
    cached: bool = False
    """Whether it read the unbound pods from the watch cache, and so may have missed a new one."""
    requests_read: AwareDatetime | None = None
    """Equals `began`, unless the reconcile was of a release that knows no capacity requests."""


class QuietPlan(Stored):
    """The last plan from a whole read, if it had nothing to do. Plans from partial reads are compared with it."""

    at: AwareDatetime
    demand: str
    """A digest of the pods that waited for a device."""
    outcome: str
    """A digest of what it reported and stored."""


class Intent(Stored):
    """A size that a group was, or was about to be, told to have."""

    size: int
    replaces: tuple[int, ...]
    """The sizes that a stale read may still report. Any other size was set by someone else, and is believed."""
    moves: dict[str, str] = {}
    """By instance, the lifecycle state that it was told to enter."""
    until: AwareDatetime
    unsure: int | None = None
    """The size before a decrease that AWS may not have received.

    It counts as the size, so the decrease is sent again.
    """


class PlannedPods(Stored):
    """The pods that some nodes were launched for, so that the next plan need not find the same packing again."""

    nodes: int
    pods: dict[str, int]
    """The pods per node, by the digest of their pod class."""


class Fact(Stored):
    """Something that AWS told us, and that seldom changes: a price, a quota, or the zones that offer a type."""

    value: float | list[str] | None
    """The last good answer."""
    next_check: AwareDatetime


class Backoff(Stored):
    """A period in which a group, an offering or a quota is not tried, after a launch failure."""

    at: AwareDatetime
    until: AwareDatetime
    strikes: int = 0
    reason: str
    message: _Message


class Outcome(Stored):
    """Whether one launched instance worked. `fault` is empty if it did."""

    instance: str
    at: AwareDatetime
    fault: _Message = ""
    traits: dict[str, str] = {}


class LaunchHistory(Stored):
    """How a group's last nodes fared, newest first, and its breaker."""

    revision: str
    outcomes: tuple[Outcome, ...] = ()
    last_good: Outcome | None = None
    until: AwareDatetime | None = None
    opened: int = 0
    image: str = ""
    """The image that the group was last known to launch. A parameter can change it within one revision."""
    image_changed: AwareDatetime | None = None


class FailedNode(Stored):
    """The last diagnosis of an unhealthy node, which outlasts the node."""

    name: str
    group: str
    at: AwareDatetime
    reason: str
    message: _Message
    """Continues "the node ..."."""


class SchedulerMismatch(Stored):
    """A pod that we think fits, and that the scheduler refuses."""

    since: AwareDatetime
    launched: str = ""
    """The group in which it was given one more node. Empty again once the pause after that launch is over."""
    launched_at: AwareDatetime | None = None
    pauses: int = 0
    """How many pauses it has waited out."""


class LaunchCount(Stored):
    """The launches for pending pods of one class, since one of them last got a node."""

    at: AwareDatetime
    """The time of the last launch."""
    pod: str
    """The uid of the oldest pod that was launched for."""
    served: int
    """The most pods of the class that one plan had nodes coming for."""
    revisions: dict[str, str]
    """The revision of each group that was launched in."""
    earlier: int = 0
    """How many pods the delivered launches before the last were for, summed over the launches."""
    last: int = 0
    """How many pods the last launch was for."""
    delivered: bool = False


class FailedAction(Stored):
    """An action that has failed in one or more consecutive reconciles."""

    since: AwareDatetime
    count: int
    message: _Message
    instance: str = ""


class FailingCall(Stored):
    """A call about one group that has failed at every try from `since` to `last`."""

    since: AwareDatetime
    last: AwareDatetime


class Attempt(Stored):
    """A gang's attempt to get all of its nodes."""

    group: str = ""
    """Empty while nothing has been launched for it."""
    since: AwareDatetime
    fresh: AwareDatetime
    """A member that was bound since then has never run in a whole gang."""
    delivered: bool = False
    began: AwareDatetime | None = None
    """When gpuscaler first saw the gang lack nodes, where that was before `since`."""


class GangRecord(Stored):
    """A gang's current launch attempt, and its failed ones."""

    attempt: Attempt | None = None
    failed: tuple[str, ...] = ()
    """The groups of the attempts that ran out of time, the latest last."""
    strikes: int = 0
    failed_at: AwareDatetime | None = None
    released: tuple[str, ...] = ()
    """The instances that those attempts held, while they are still to go."""
    fresh: AwareDatetime | None = None
    """Only members that were bound since then are evicted from the released instances."""
    whole_at: AwareDatetime | None = None
    led_at: AwareDatetime | None = None
    """When nodes were last launched for its first members, while the others did not exist."""


class RequestProgress(Stored):
    """How far a capacity request has come."""

    made: str
    """When the request was made, which tells it from a later one of the same name."""
    used: int = 0
    seen: tuple[str, ...] = ()
    """The digests of the uids of the pods of its shape that have been counted, for it or for another request."""
    groups: tuple[str, ...] = ()
    """The groups in which it keeps room."""
    was_ready: bool = False


class ObservedDevices(Stored):
    """Consecutive devices of a node's ResourceSlices that differ only in the values of their attributes."""

    driver: str
    count: Annotated[int, Field(ge=1, le=1000)]
    attributes: dict[str, Annotated[tuple[bool | int | str, ...], Field(min_length=1)]] = {}
    """The value of each device, or the one that they share. A name with no domain is in the driver's."""
    versions: dict[str, str] = {}
    capacity: dict[str, str] = {}
    unsupported: str = ""


class ObservedNode(Stored):
    """What healthy nodes of one instance type have shown."""

    allocatable: dict[str, int]
    labels: dict[str, str]
    devices: tuple[ObservedDevices, ...] = ()


class TaintHistory(Stored):
    """What a group's nodes have shown of one taint that they are said to register with."""

    shed: bool = False
    """Whether a healthy node has been seen without it."""
    kept: bool = False
    """Whether a healthy node has had it past its startup deadline since then."""
    since: AwareDatetime | None = None
    """A node that joined before then shows nothing by lacking it."""


class Learned(Stored):
    """What healthy nodes have shown about a group's instance types."""

    revision: str
    """The revision of the group's launch settings. Observations from another revision are dropped."""
    plugins: str = ""
    """A digest of the device plugins and their configs. What was learned of devices is dropped when it changes."""
    types: dict[str, ObservedNode]
    taints: dict[str, TaintHistory] = {}
    """By key."""


class UnsentEvent(Stored):
    """An event that EventBridge has not taken yet."""

    at: AwareDatetime
    type: str
    detail: str
    """As JSON."""
    not_before: AwareDatetime | None = None
    """Set when EventBridge did not answer. No event is sent until then."""


class UnpostedEvent(Stored):
    """A Kubernetes Event about an action, which has not been posted yet."""

    at: AwareDatetime
    kind: str
    name: str
    uid: str
    reason: str
    message: _Message
    warning: bool


class Departure(Stored):
    """A removal that has begun, with what its event will say once the instance has gone."""

    group: str
    node: str | None
    reason: str
    purpose: str
    price: float | None
    pods: tuple[str, ...] = ()
    """The first of the pods that were on the node when its removal began."""


class Trial(Stored):
    """How the first nodes of an image, or of a launch template's version, have fared."""

    passed: bool = False
    failed_at: AwareDatetime | None = None
    fault: _Message = ""
    revisions: tuple[str, ...] = ()
    """The revisions of the groups that launched it when it failed. It is tried again when one of them changes."""
    moved: tuple[str, ...] = ()
    """The controllers whose Ready pods were moved to its canary."""
    moved_at: AwareDatetime | None = None


class Surge(Stored):
    """The launches for outdated nodes, since one of those last went or lost a pod."""

    at: AwareDatetime
    rounds: int = 0
    since: AwareDatetime
    """The first launch for these templates."""
    templates: str
    """A digest of the groups' template versions and images."""
    pods: dict[str, int] = {}
    """By instance, the pods on each node that had its turn at the last launch."""


class Move(Stored):
    """The consolidation that is under way."""

    sources: tuple[str, ...]
    """The instances that it empties."""
    groups: tuple[str, ...]
    """The groups whose empty nodes it fills."""
    saving: float
    since: AwareDatetime
    at: AwareDatetime
    """When it began, or last began to evict a pod."""
    evicting: tuple[str, ...] = ()


class Tally(Stored):
    """How often something has happened, and when it last did."""

    count: int
    at: AwareDatetime


class State(Stored):
    """The whole content of the state ConfigMap."""

    version: Literal[1] = 1
    lease: Lease | None = None
    finished: Finished | None = None
    plan_digest: Annotated[str, Field(alias="gist")] = ""
    """A digest of the last plan, by which the recorder tells that something has changed."""
    quiet: QuietPlan | None = None
    intents: dict[str, Intent] = {}
    planned_pods: Annotated[dict[str, tuple[PlannedPods, ...]], Field(alias="loads")] = {}
    deferred_at: AwareDatetime | None = None
    """When some pods of a burst were left to a second round."""
    learned: dict[str, Learned] = {}
    facts: dict[str, Fact] = {}
    backoffs: dict[str, Backoff] = {}
    launch_histories: Annotated[dict[str, LaunchHistory], Field(alias="records")] = {}
    failed_nodes: dict[str, FailedNode] = {}
    """By instance."""
    paused: bool = False
    """Whether the last reconcile found a pause. The pause itself is on our Namespace."""
    resumed_at: AwareDatetime | None = None
    in_shortage: tuple[str, ...] = ()
    """The pods that have waited longest for EC2's capacity, as namespace/name."""
    starts: dict[str, AwareDatetime] = {}
    """By instance, when it was told to start."""
    marks: dict[str, dict[str, str]] = {}
    """By node, the annotations that a dry run would have written."""
    protected: tuple[str, ...] = ()
    """The instances whose scale-in protection is ours."""
    scheduler_mismatches: Annotated[dict[str, SchedulerMismatch], Field(alias="standoffs")] = {}
    """By pod uid."""
    gangs: dict[str, GangRecord] = {}
    trials: dict[str, Trial] = {}
    """By image, or by launch template and version."""
    surge: Surge | None = None
    move: Move | None = None
    searched_at: AwareDatetime | None = None
    """When consolidation last looked for a move in vain."""
    moved: dict[str, Tally] = {}
    """By a digest of a controller, the pods of it that consolidation has evicted."""
    failed_moves: dict[str, Tally] = {}
    """By instance."""
    requests: dict[str, RequestProgress] = {}
    """By the name of a capacity request."""
    launch_counts: dict[str, LaunchCount] = {}
    """By the digest of a namespace and a class of pods."""
    launched: dict[str, AwareDatetime] = {}
    """By group, when gpuscaler last launched in it."""
    leaving: dict[str, AwareDatetime] = {}
    """By instance, when it was first seen leaving."""
    failed_actions: dict[str, FailedAction] = {}
    """By the action's kind and subject."""
    failing_calls: dict[str, FailingCall] = {}
    """By a digest of the call and its subject."""
    posted_events: Annotated[dict[str, str], Field(alias="told")] = {}
    """By uid, a digest of the last Event."""
    announced: tuple[str, ...] | None = None
    """The digests of the last plan's events for the bus. None in a state that is new, or of an earlier release."""
    departures: dict[str, Departure] = {}
    """By instance."""
    unsent: dict[str, UnsentEvent] = {}
    """By the event's id."""
    unposted: dict[str, UnpostedEvent] = {}
    """By a digest of the Event."""

    def fact(self, key: str) -> float | list[str] | None:
        return self.facts[key].value if key in self.facts else None

    def as_intended(self, group: Group, now: datetime) -> Group:
        """Return the group with the stored intent applied, where AWS still reports the earlier size or lifecycle
        states.
        """
        intent = self.intents.get(group.name)
        if intent is None or now >= intent.until:
            if not self.starts:
                return group
            intent = Intent(size=group.desired, replaces=(), until=now)
        instances, is_unlowered = [], intent.size < group.desired and group.desired in intent.replaces
        for instance in group.instances:
            if (to := intent.moves.get(instance.id)) and instance.lifecycle in _MOVES_FROM.get(to, ()):
                # The call may never have been sent, so until AWS shows its end it is in the state that is still billed.
                instance = replace(instance, lifecycle="Terminating:Wait" if to == "Terminating" else to)
            elif to == instance.lifecycle == "Terminating" and is_unlowered:
                # Something else has ended it, and the size was not lowered. Its price stands in for its replacement's.
                instance = replace(instance, lifecycle="Terminating:Wait")
            if (
                (began := self.starts.get(instance.id))
                and instance.standby_phase in (StandbyPhase.STOP, None)
                and now - began < INTENT_LIFE
            ):
                instance = replace(instance, standby_phase=StandbyPhase.START, standby_phase_since=began)
            instances.append(instance)
        # No size above the maximum is ever asked for, so a read with a lower maximum is newer than the intent.
        size = intent.size if group.desired in intent.replaces and intent.size <= group.maximum else group.desired
        if intent.unsure is not None and size == intent.size and intent.unsure <= group.maximum:
            size = intent.unsure
        return replace(group, desired=size, instances=tuple(instances))


def price_key(instance_type: str, spot_zone: str = "") -> str:
    return f"price/{instance_type}/spot/{spot_zone}" if spot_zone else f"price/{instance_type}"


def quota_key(code: str) -> str:
    return f"quota/{code}"


def zones_key(instance_type: str) -> str:
    return f"zones/{instance_type}"
