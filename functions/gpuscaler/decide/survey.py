"""From a snapshot to the view: predict each group, judge its members, learn from the healthy ones, predict again."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuscaler.decide.backoff import backoffs, is_cooling, is_stuck, why_unavailable
from gpuscaler.decide.breaker import Breaker, breaker
from gpuscaler.decide.judging import Judge
from gpuscaler.decide.members import Member, has_unprotectable_work
from gpuscaler.decide.pools import Pool, View
from gpuscaler.decide.pricing import group_price
from gpuscaler.decide.reservations import as_reserved, why_unreserved
from gpuscaler.decide.stopping import why_no_stopping
from gpuscaler.model import marks
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Learned, Lesson
from gpuscaler.model.why import Why
from gpuscaler.predict.daemons import LiveDaemons
from gpuscaler.predict.learning import lesson_from, plugin_digest, still_true
from gpuscaler.predict.shape import Prediction, predict

_DISCOVERY_TAG = "k8s.io/cluster-autoscaler/enabled"


def survey(snapshot: Snapshot, settings: Settings) -> View:
    return _Survey(snapshot, settings).view()


class _Survey:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings = snapshot, settings
        self._judge = Judge(snapshot, settings)
        self._backoffs = backoffs(snapshot)
        self._plugins = plugin_digest(snapshot.cluster)
        self._daemons = LiveDaemons(snapshot.cluster.pods)

    def view(self) -> View:
        state, now = self._snapshot.state, self._snapshot.now
        pools = tuple(
            self._pool(as_reserved(state.as_intended(group, now), self._snapshot))
            for group in self._snapshot.account.groups
        )
        return View(self._snapshot, self._settings, pools, self._judge.declared, self._backoffs, self._judge.work)

    def _pool(self, group: Group) -> Pool:
        snapshot = self._snapshot
        stored = snapshot.state.learned.get(group.name)
        earlier = still_true(stored, group.revision, self._plugins)
        prediction = predict(group, snapshot, earlier, self._daemons, set())
        members = tuple(
            self._judge.member(group, each, prediction.by_type.get(each.type, prediction.shape))
            for each in group.instances
        )
        lessons = self._lessons(group, members, earlier)
        if members:
            peers = {member.name for member in members if member.instance.current}
            prediction = predict(group, snapshot, lessons, self._daemons, peers)
        price, price_doubts = group_price(group, snapshot)
        shared = any(peer.manages(group.name, snapshot.now) for peer in snapshot.cluster.peers)
        record = snapshot.state.records.get(group.name)
        # A template that could not be read has not changed, so what is known of its nodes is kept.
        tripped = breaker(group, members, record, snapshot.now) if prediction.shape or not record else Breaker(record)
        learned = Learned(revision=group.revision, plugins=self._plugins, types=lessons) if lessons else None
        unreserved = why_unreserved(group, snapshot)
        closed = (
            _why_closed(group, prediction)
            or unreserved
            or tripped.why_open
            or why_unavailable(group, self._backoffs, snapshot)
        )
        doubts = [
            *(prediction.doubts if prediction.shape else ()),
            *price_doubts,
            *_setup_doubts(group, self._settings),
        ]
        if shared and group.mode is Mode.SCALE:
            if self._settings.dry_run:
                doubts.append(Why("ManagedByPeer", f"this dry run plans as if it were ours, but it {_handover(group)}"))
            else:
                closed = Why("ManagedByPeer", _handover(group))
        fought_over, stuck = shared and not self._settings.dry_run, is_stuck(group, snapshot.state, snapshot.now)
        may_resize = (
            group.mode is Mode.SCALE and not fought_over and not group.updating and not has_unprotectable_work(members)
        )
        may_cancel = stuck and closed is not None and may_resize
        cancelled = max(0, group.size - max(group.placed, group.minimum)) if may_cancel else 0
        return Pool(
            group=replace(group, desired=group.size - cancelled) if cancelled else group,
            cancelled=cancelled,
            stuck=stuck or (unreserved is not None and unreserved.reason in ("ReservationNotOpen", "ReservationEnded")),
            settings=self._settings.for_group(group.name),
            shape=prediction.shape,
            shapes=prediction.by_type,
            price=price,
            members=members,
            learned=learned if prediction.shape else stored,
            breaker=tripped,
            cooling=is_cooling(group, self._backoffs, snapshot.now),
            shared_with_peer=fought_over,
            closed=closed,
            findings=_findings(group, doubts, closed),
        )

    def _lessons(self, group: Group, members: Sequence[Member], earlier: Mapping[str, Lesson]) -> dict[str, Lesson]:
        lessons = {}
        for name in group.types:
            teachers = [each.node for each in members if each.node and _may_teach(each) and each.instance.type == name]
            kind = self._snapshot.account.instance_types.get(name)
            if kind and (lesson := lesson_from(teachers, kind, earlier.get(name))):
                lessons[name] = lesson
        return lessons


def _may_teach(member: Member) -> bool:
    return member.usable and member.instance.current


def _why_closed(group: Group, prediction: Prediction) -> Why | None:
    if prediction.shape is None:
        return Why(prediction.doubts[0].reason, f"cannot be predicted: {prediction.doubts[0].message}")
    if prediction.shape.futile:
        return prediction.shape.futile
    if group.deleting:
        return Why("GroupDeleting", "is being deleted")
    if "Launch" in group.suspended:
        return Why(
            "LaunchSuspended", "has its Launch process suspended; resume it with aws autoscaling resume-processes"
        )
    if group.updating:
        return Why("GroupUpdating", "is being updated by EKS, which sets its size meanwhile")
    if group.weighted:
        return Why("WeightedGroup", "counts its size in weights and not in instances; remove the weights")
    return None


def _handover(group: Group) -> str:
    return (
        "is also managed by a running Cluster Autoscaler, so its size is left alone. To hand it over, take it out of "
        f"the --nodes flags, or delete a tag that discovery needs: aws autoscaling delete-tags --tags "
        f"{shlex.quote(f'ResourceId={group.name},ResourceType=auto-scaling-group,Key={_DISCOVERY_TAG}')}"
    )


def _setup_doubts(group: Group, settings: Settings) -> Iterator[Why]:
    if (value := group.tags.get(marks.MODE_TAG, group.mode)) != group.mode:
        yield Why("BadTag", f"{marks.MODE_TAG} is {value!r}, not one of {', '.join(Mode)}, so it is only observed")
    if len(group.zones) > 1 and "AZRebalance" not in group.suspended:
        exposed = "a node whose work has only just begun" if group.mode is Mode.SCALE else "its busy nodes"
        yield Why(
            "AZRebalance",
            f"AWS may end {exposed} to even out its zones. Use a group a zone, or run: aws autoscaling "
            f"suspend-processes --auto-scaling-group-name {shlex.quote(group.name)} --scaling-processes AZRebalance",
        )
    if group.vague_reservation:
        yield Why("ReservationVague", "it targets several reservations, so it is planned as paid capacity; target one")
    if settings.for_group(group.name).scale_down == "stop" and (cause := why_no_stopping(group)):
        yield Why("CannotStop", f"its idle nodes are terminated and not stopped: {cause}")


def _findings(group: Group, doubts: Sequence[Why], closed: Why | None) -> tuple[Finding, ...]:
    found = [(Severity.WARNING, why.reason, f": {why.message}") for why in doubts]
    if closed:
        as_planned = closed.reason in ("ReservationNotOpen", "ReservationEnding")
        found.append((Severity.INFO if as_planned else Severity.ERROR, closed.reason, f" {closed.message}"))
    return tuple(
        Finding(f"group/{group.name}", severity, Why(reason, f"group {group.name}{message}"))
        for severity, reason, message in found
    )
