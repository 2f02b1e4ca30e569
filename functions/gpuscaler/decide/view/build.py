"""Build the view from a snapshot: predict each group's node, classify its nodes, learn from the healthy ones, and
predict again.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuscaler.decide.view.backoff import backoffs, is_spot_at_risk, is_stuck, open_zones, why_unavailable
from gpuscaler.decide.view.breaker import Breaker, breaker
from gpuscaler.decide.view.cluster import ClusterView, GroupView
from gpuscaler.decide.view.node import NodeView, has_unprotectable_work
from gpuscaler.decide.view.node_labels import with_label_changes
from gpuscaler.decide.view.node_state import NodeClassifier
from gpuscaler.decide.view.pricing import group_price, price_of
from gpuscaler.decide.view.reservations import (
    as_reserved,
    reserved_places,
    why_not_first,
    why_unreserved,
    without_fallback,
)
from gpuscaler.decide.view.shed_taints import shed_keys, taint_histories
from gpuscaler.decide.view.standby import as_evidenced, why_no_stopping
from gpuscaler.model import well_known
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.pause import RESUME
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import Learned, ObservedNode
from gpuscaler.model.why import Why
from gpuscaler.predict.daemons import LiveDaemons
from gpuscaler.predict.learning import observe_nodes, plugin_digest, still_true
from gpuscaler.predict.node_template import Prediction, Predictor, predict
from gpuscaler.predict.topology_labels import TopologyLabels

_DISCOVERY_TAG = "k8s.io/cluster-autoscaler/enabled"


def build_view(snapshot: Snapshot, settings: Settings, predictor: Predictor = predict) -> ClusterView:
    """Work out the groups, nodes and backoffs that every stage of the decision reads."""
    return _ViewBuilder(snapshot, settings, predictor).view()


class _ViewBuilder:
    def __init__(self, snapshot: Snapshot, settings: Settings, predictor: Predictor) -> None:
        self._snapshot, self._settings, self._predict = snapshot, settings, predictor
        self._classifier = NodeClassifier(snapshot, settings)
        self._backoffs = backoffs(snapshot)
        self._plugins = plugin_digest(snapshot.cluster)
        self._topology = TopologyLabels(snapshot.cluster.nodes)
        self._daemons = LiveDaemons(snapshot.cluster.pods)
        self._why_paused = _why_launches_paused(snapshot)

    def view(self) -> ClusterView:
        state, now = self._snapshot.state, self._snapshot.now
        groups = tuple(
            self._group(self._as_planned(state.as_intended(asg, now))) for asg in self._snapshot.account.groups
        )
        return ClusterView(
            self._snapshot, self._settings, groups, self._classifier.declared, self._backoffs, self._classifier.work
        )

    def _as_planned(self, asg: Group) -> Group:
        asg = as_evidenced(asg, self._snapshot.cluster.nodes)
        if asg.first_reservation and not self._may_fall_back(asg):
            asg = without_fallback(asg)
        return as_reserved(asg, self._snapshot)

    def _may_fall_back(self, asg: Group) -> bool:
        """Return whether to plan On-Demand launches in a group that tries a reservation first.

        A block that is about to end would still get the launch. A shortage of paid capacity closes no reservation.
        """
        if not self._settings.for_group(asg.name).paid_fallback:
            return False
        if why := why_not_first(asg, self._snapshot):
            return why.reason is not Reason.RESERVATION_ENDING
        is_paid_closed = why_unavailable(asg, self._backoffs, self._snapshot) is not None
        return not is_paid_closed or reserved_places(self._snapshot)[asg.first_reservation] <= 0

    def _group(self, asg: Group) -> GroupView:
        snapshot = self._snapshot
        stored = snapshot.state.learned.get(asg.name)
        earlier = still_true(stored, asg.revision, self._plugins)
        settings = self._classifier.for_group(asg.name)
        declared, karpenter = settings.startup_taints, settings.karpenter_labels
        taints = stored.taints if stored and stored.revision == asg.revision else {}
        prediction = self._predict(
            asg, snapshot, earlier, self._daemons, self._topology, set(), {*declared, *shed_keys(taints)}, karpenter
        )
        node_views = tuple(
            self._classifier.classify(asg, instance, prediction.by_type.get(instance.type, prediction.node_template))
            for instance in asg.instances
        )
        observed_nodes = self._observed_nodes(asg, node_views, earlier, prediction)
        if node_views:
            own_nodes = {node_view.name for node_view in node_views if node_view.instance.current}
            taints = taint_histories(asg, node_views, taints, declared)
            startup_taints = {*declared, *shed_keys(taints)}
            prediction = self._predict(
                asg, snapshot, observed_nodes, self._daemons, self._topology, own_nodes, startup_taints, karpenter
            )
            node_views = tuple(
                with_label_changes(node_view, prediction.by_type.get(node_view.instance.type), snapshot, karpenter)
                for node_view in node_views
            )
        price, price_warnings = group_price(asg, snapshot)
        shared = any(status.manages(asg.name, snapshot.now) for status in snapshot.cluster.cluster_autoscalers)
        record = snapshot.state.launch_histories.get(asg.name)
        # A template that could not be read has not changed, so what is known of its nodes is kept.
        tripped = (
            breaker(asg, node_views, record, snapshot.now, snapshot.breaker_closed_at(asg.name))
            if prediction.node_template or not record
            else Breaker(record)
        )
        learned = (
            Learned(revision=asg.revision, plugins=self._plugins, types=observed_nodes, taints=taints)
            if observed_nodes or taints
            else None
        )
        unreserved = why_unreserved(asg, snapshot)
        launch_blocker = (
            _why_cannot_launch(asg, prediction)
            or unreserved
            or tripped.why_open
            or why_unavailable(asg, self._backoffs, snapshot)
        )
        warnings = [
            *(prediction.warnings if prediction.node_template else ()),
            *price_warnings,
            *_setup_warnings(asg),
        ]
        reserved_price = None
        if asg.first_reservation and (why := why_not_first(asg, snapshot)):
            reservation = snapshot.account.reservations[asg.first_reservation]
            warnings.append(why.prefixed(f"it is planned as paid capacity, since its {reservation} "))
        elif asg.first_reservation:
            reserved_price = price_of(without_fallback(asg), asg.types, asg.zones, snapshot)
        stop_blocker = why_no_stopping(asg, snapshot.account.instance_types)
        if stop_blocker and settings.scale_down == "stop":
            warnings.append(Why(Reason.CANNOT_STOP, f"its idle nodes are terminated and not stopped: {stop_blocker}"))
        if shared and asg.mode is Mode.SCALE:
            if self._settings.dry_run:
                warnings.append(
                    Why(Reason.MANAGED_BY_PEER, f"this dry run plans as if it were ours, but it {_handover(asg)}")
                )
            else:
                launch_blocker = Why(Reason.MANAGED_BY_PEER, _handover(asg))
        shared_with_autoscaler = shared and not self._settings.dry_run
        stuck = is_stuck(asg, self._backoffs, snapshot)
        may_resize = (
            asg.mode is Mode.SCALE
            and not shared_with_autoscaler
            and not asg.updating
            and not has_unprotectable_work(node_views)
        )
        may_cancel = stuck and launch_blocker is not None and may_resize and not self._why_paused
        cancelled = max(0, asg.size - max(asg.placed, asg.minimum)) if may_cancel else 0
        return GroupView(
            asg=replace(asg, desired=asg.size - cancelled) if cancelled else asg,
            cancelled=cancelled,
            stuck=stuck
            or (
                unreserved is not None and unreserved.reason in (Reason.RESERVATION_NOT_OPEN, Reason.RESERVATION_ENDED)
            ),
            settings=settings,
            node_template=prediction.node_template,
            node_templates=prediction.by_type,
            price=price,
            nodes=node_views,
            learned=learned if prediction.node_template else stored,
            breaker=tripped,
            open_zones=open_zones(asg, self._backoffs, snapshot),
            spot_at_risk=is_spot_at_risk(asg, self._backoffs, snapshot.now),
            shared_with_cluster_autoscaler=shared_with_autoscaler,
            launch_blocker=launch_blocker,
            findings=_findings(asg, warnings, launch_blocker),
            stop_blocker=stop_blocker,
            why_paused=self._why_paused,
            reserved_price=reserved_price,
        )

    def _observed_nodes(
        self, asg: Group, node_views: Sequence[NodeView], earlier: Mapping[str, ObservedNode], prediction: Prediction
    ) -> dict[str, ObservedNode]:
        observed_nodes = {}
        for name in asg.types:
            healthy_nodes = [
                node_view.node
                for node_view in node_views
                if node_view.node and _may_learn_from(node_view) and node_view.instance.type == name
            ]
            instance_type = self._snapshot.account.instance_types.get(name)
            template = prediction.by_type.get(name)
            if instance_type and (observed := observe_nodes(healthy_nodes, instance_type, earlier.get(name), template)):
                observed_nodes[name] = observed
        return observed_nodes


def _why_launches_paused(snapshot: Snapshot) -> Why | None:
    if not (pause := snapshot.pause) or pause.removals_only:
        return None
    return Why(pause.reason, f"is held by {pause.named(snapshot.now).message}, which {RESUME} ends")


def _may_learn_from(node_view: NodeView) -> bool:
    return node_view.usable and node_view.instance.current


def _why_cannot_launch(asg: Group, prediction: Prediction) -> Why | None:
    if prediction.node_template is None:
        return Why(prediction.warnings[0].reason, f"cannot be predicted: {prediction.warnings[0].message}")
    if prediction.node_template.why_no_devices:
        return prediction.node_template.why_no_devices
    if asg.deleting:
        return Why(Reason.GROUP_DELETING, "is being deleted")
    if "Launch" in asg.suspended:
        return Why(
            Reason.LAUNCH_SUSPENDED, "has its Launch process suspended; resume it with aws autoscaling resume-processes"
        )
    if asg.updating:
        return Why(Reason.GROUP_UPDATING, "is being updated by EKS, which sets its size meanwhile")
    if asg.weighted:
        return Why(Reason.WEIGHTED_GROUP, "counts its size in weights and not in instances; remove the weights")
    return None


def _handover(asg: Group) -> str:
    return (
        "is also managed by a running Cluster Autoscaler, so its size is left alone. To hand it over, take it out of "
        f"the --nodes flags, or delete a tag that discovery needs: aws autoscaling delete-tags --tags "
        f"{shlex.quote(f'ResourceId={asg.name},ResourceType=auto-scaling-group,Key={_DISCOVERY_TAG}')}"
    )


def _setup_warnings(asg: Group) -> Iterator[Why]:
    if (value := asg.tags.get(well_known.MODE_TAG, asg.mode)) != asg.mode:
        yield Why(
            Reason.BAD_TAG, f"{well_known.MODE_TAG} is {value!r}, not one of {', '.join(Mode)}, so it is only observed"
        )
    if len(asg.zones) > 1 and "AZRebalance" not in asg.suspended:
        exposed = "a node whose work has only just begun" if asg.mode is Mode.SCALE else "its busy nodes"
        yield Why(
            Reason.AZ_REBALANCE,
            f"AWS may end {exposed} to even out its zones. Use one group per zone, or run: aws autoscaling "
            f"suspend-processes --auto-scaling-group-name {shlex.quote(asg.name)} --scaling-processes AZRebalance",
        )
    if asg.vague_reservation:
        yield Why(
            Reason.RESERVATION_VAGUE,
            "it may launch into several reservations, so it is priced as paid capacity; target one",
        )


def _findings(asg: Group, warnings: Sequence[Why], launch_blocker: Why | None) -> tuple[Finding, ...]:
    subject, lead = f"group/{asg.name}", f"group {asg.name}"
    found = [Finding(subject, Severity.WARNING, why.prefixed(f"{lead}: ")) for why in warnings]
    if launch_blocker:
        as_planned = launch_blocker.reason in (Reason.RESERVATION_NOT_OPEN, Reason.RESERVATION_ENDING)
        found.append(
            Finding(subject, Severity.INFO if as_planned else Severity.ERROR, launch_blocker.prefixed(f"{lead} "))
        )
    return tuple(found)
