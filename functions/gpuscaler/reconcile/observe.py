"""Read the cluster and the account afresh. A list that does not arrive whole raises, and nothing is decided."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from gpuscaler.decide.placement.pod_classes import why_ignored
from gpuscaler.decide.quiet import demand_digest
from gpuscaler.decide.view.gangs import gang_key, gangs_of
from gpuscaler.decide.view.node_matching import NodeMatcher
from gpuscaler.errors import RefusedError
from gpuscaler.kube import kinds, our_namespace
from gpuscaler.kube.addons import CLUSTER_AUTOSCALER_STATUS, config_map_key
from gpuscaler.kube.client import FORBIDDEN, NOT_FOUND, TOO_MANY, UNAUTHORIZED, UNBOUND
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import Kind
from gpuscaler.log import logger
from gpuscaler.model.addons import ConfigMap, DaemonSet
from gpuscaler.model.gang_kinds import pod_group_of
from gpuscaler.model.group import Mode
from gpuscaler.model.pod import Pod
from gpuscaler.model.snapshot import Account, Cluster, Snapshot
from gpuscaler.model.state import State
from gpuscaler.model.well_known import OUR_TAINTS
from gpuscaler.parsing.fields import Json
from gpuscaler.reconcile.clients import Clients

_NOT_SUCCEEDED = "status.phase!=Succeeded"
_WHY_DRA_IS_UNREAD = {
    FORBIDDEN: "gpuscaler may not list DeviceClasses, ResourceSlices and ResourceClaims; "
    "apply the output of gpuscaler manifest",
    NOT_FOUND: "the API server does not serve resource.k8s.io, as Kubernetes does from 1.34; upgrade the cluster",
}


def observe(
    clients: Clients,
    state: State,
    between_pages: Callable[[], None] = lambda: None,
    notice_events: Sequence[Json] = (),
    everything: bool = False,
) -> Snapshot:
    """Read what the decision needs. With `everything`, read all pods and PDBs even if no group has an instance."""
    return Observer(clients, state, between_pages, notice_events).whole(everything)


class Observer:
    """Reads the account once, and then the cluster in part or whole."""

    def __init__(
        self,
        clients: Clients,
        state: State,
        between_pages: Callable[[], None],
        notice_events: Sequence[Json] = (),
        account: Account | None = None,
    ) -> None:
        """`account` is one that has just been read."""
        self._clients, self._state, self._between_pages = clients, state, between_pages
        # The time of the earliest read: an intent must not expire between the read that it corrects and the decision.
        self.now = clients.clock.now()
        self._account = account or clients.account.read(notice_events)
        self._declared = {name for group in self._account.groups for name in group.declared_resources}
        between_pages()

    def whole(self, everything: bool = False) -> Snapshot:
        """Read consistently all that any action may rest on."""
        cluster = ClusterBuilder()
        has_nodes = everything or any(group.instances for group in self._account.groups)
        if not has_nodes:
            self._read_pods(cluster, UNBOUND)
        if has_nodes or any(not why_ignored(pod, self._declared) for pod in cluster.parsed(kinds.POD)):
            # One list for waiting and running pods alike: between two, a pod could be bound and be counted twice.
            cluster = ClusterBuilder()
            self._read_pods(cluster, _NOT_SUCCEEDED)
        self._read(cluster, kinds.NODE)
        if _has_waiting_gang(cluster):
            self._read_pod_groups(cluster)
            self._read_succeeded_members(cluster)
        return self._with_the_rest(cluster, everything)

    def partial(self, demand: str, cached: bool) -> Snapshot | None:
        """Read only the unbound pods and those of our nodes. Return None if the digest of the demand is another.

        The watch cache indexes pods by node, so these lists cost the API server only what they return. It may lag, so
        the unbound pods come from it only if `cached`.
        """
        self._clients.parse_cache.begin_read()
        cluster = ClusterBuilder(self._clients.parse_cache)
        self._read_pods(cluster, UNBOUND, cached)
        if demand_digest(cluster.parsed(kinds.POD), self._declared) != demand:
            return None
        self._read(cluster, kinds.NODE)
        nodes = Snapshot(self.now, Cluster(nodes=tuple(cluster.parsed(kinds.NODE))), self._account)
        matcher = NodeMatcher(nodes, self._clients.settings.cluster, self._declared)
        for instance in (instance for group in self._account.groups for instance in group.instances):
            if name := node.name if (node := matcher.node_of(instance)) else instance.private_dns:
                self._read_pods(cluster, f"spec.nodeName={name},{_NOT_SUCCEEDED}", cached=True)
        pods = cluster.parsed(kinds.POD)
        pods[:] = {pod.key: pod for pod in pods}.values()  # A pod that was bound meanwhile is in two lists.
        if _has_waiting_gang(cluster):
            self._read_pod_groups(cluster)
        return replace(self._with_the_rest(cluster), partial=True)

    def _with_the_rest(self, cluster: ClusterBuilder, everything: bool = False) -> Snapshot:
        """Read the other kinds that these pods and nodes call for, and return the snapshot."""
        account, pods, nodes = self._account, cluster.parsed(kinds.POD), cluster.parsed(kinds.NODE)
        self._read(cluster, kinds.DAEMON_SET)
        self._read(cluster, kinds.CLUSTER_POLICY)
        self._read(cluster, kinds.CONFIG_MAP, f"metadata.name={CLUSTER_AUTOSCALER_STATUS}")
        for key in cluster.mounted_config_maps():
            self._read_config_map(cluster, key)
        if everything or any(group.instances and group.mode is Mode.SCALE for group in account.groups):
            self._read(cluster, kinds.PDB)
        ours = {instance.id for group in account.groups for instance in group.instances}
        tainted = {node.instance for node in nodes if any(taint.key in OUR_TAINTS for taint in node.taints)}
        account = replace(account, orphan_states=self._clients.account.power_of(sorted(tainted - ours - {""})))
        foreign = {node.name for node in nodes if node.instance and node.instance not in ours}
        if any(pod.node not in foreign if pod.node else pod.wants_device(self._declared) for pod in pods if pod.claims):
            for kind in (kinds.CLAIM, kinds.VOLUME, kinds.STORAGE_CLASS):
                self._read(cluster, kind)
        self._read_dra(cluster, [pod for pod in pods if pod.node not in foreign and not pod.finished], everything)
        selects_namespaces = any(
            term.namespace_selector
            for pod in pods
            for term in (*pod.requirements.affinity, *pod.requirements.anti_affinity)
        )
        self._read(cluster, kinds.NAMESPACE, "" if selects_namespaces else our_namespace.SELECTOR)
        return Snapshot(self.now, cluster.build(), account, self._state)

    def _read_pods(self, cluster: ClusterBuilder, fields: str, cached: bool = False) -> None:
        for page in self._clients.kube.pages(kinds.POD.path(), fields, cached):
            cluster.add(kinds.POD, filterfalse(_has_failed_by_itself, page["items"]))
            self._between_pages()

    def _read(self, cluster: ClusterBuilder, kind: Kind[Any], fields: str = "", namespace: str = "") -> None:
        """Add a kind's objects to `cluster`. An optional kind that is not installed or not granted has none."""
        try:
            self._list(cluster, kind, fields, namespace)
        except RefusedError as error:
            if not kind.optional or error.code not in (FORBIDDEN, NOT_FOUND):
                raise
            cluster.parsed(kind).clear()
            # Most clusters have no GPU Operator. Where its policy is missed, the plan has a finding.
            if kind is not kinds.CLUSTER_POLICY:
                logger.warning(str(error))
            self._between_pages()

    def _list(self, cluster: ClusterBuilder, kind: Kind[Any], fields: str = "", namespace: str = "") -> None:
        for page in self._clients.kube.pages_of(kind, fields, namespace):
            cluster.add(kind, page["items"])
            self._between_pages()

    def _read_dra(self, cluster: ClusterBuilder, pods: Sequence[Pod], everything: bool) -> None:
        """Read DRA's objects, if a driver or one of these pods suggests them.

        The claims come after the pods and the slices, so every device that a listed pod holds shows as taken.
        """
        if not cluster.has_dra_driver() and not any(pod.names_dra for pod in pods):
            return
        waiting = [pod for pod in pods if not pod.node and pod.wants_device(self._declared)]
        needs_devices = everything or waiting or any(group.instances for group in self._account.groups)
        try:
            self._list(cluster, kinds.DEVICE_CLASS)
            for kind in (kinds.RESOURCE_SLICE, kinds.RESOURCE_CLAIM) if needs_devices else ():
                self._list(cluster, kind)
        except RefusedError as error:
            if error.code not in _WHY_DRA_IS_UNREAD:
                raise
            cluster.go_without_dra(_WHY_DRA_IS_UNREAD[error.code])
            logger.warning(str(error))
            self._between_pages()
            return
        made = {each.claim.key for each in cluster.parsed(kinds.RESOURCE_CLAIM)}
        users: list[Pod | DaemonSet] = [*waiting, *cluster.parsed(kinds.DAEMON_SET)]
        if any(
            source.template and f"{user.namespace}/{source.claim}" not in made
            for user in users
            for source in user.claim_sources
        ):
            self._read(cluster, kinds.CLAIM_TEMPLATE)

    def _read_pod_groups(self, cluster: ClusterBuilder) -> None:
        """Read the PodGroups and queues of the schedulers that have a pod waiting."""
        waiting = (pod_group_of(pod) for pod in cluster.parsed(kinds.POD) if not pod.node)
        api_groups = {membership.kind.api_group for membership in waiting if membership}
        for kind in (*kinds.POD_GROUPS, kinds.VOLCANO_QUEUE):
            if kind.api_group in api_groups:
                self._read(cluster, kind)

    def _read_succeeded_members(self, cluster: ClusterBuilder) -> None:
        """Read the members that have succeeded, which still count towards their gang's size."""
        gangs = gangs_of(cluster.parsed(kinds.POD), cluster.pod_groups())
        short = [gang for gang in gangs if gang.waiting and (gang.bound or len(gang.members) < gang.minimum)]
        known = {pod.key for pod in cluster.parsed(kinds.POD)}
        for namespace in sorted({gang.members[0].namespace for gang in short}):
            finished = ClusterBuilder()
            self._read(finished, kinds.POD, "status.phase=Succeeded", namespace)
            cluster.parsed(kinds.POD).extend(
                pod for pod in finished.parsed(kinds.POD) if gang_key(pod) and pod.key not in known
            )

    def _read_config_map(self, cluster: ClusterBuilder, key: str) -> None:
        """Read a ConfigMap that a DaemonSet mounts. Any tenant can choose its name, so a refusal costs only itself."""
        try:
            found = self._clients.kube.get(kinds.CONFIG_MAP.path(*key.split("/", 1)))
        except RefusedError as error:
            if error.code in (UNAUTHORIZED, TOO_MANY):  # These say nothing of the name, and the read is tried again.
                raise
            # Other than for RBAC, the name is one that no ConfigMap can have.
            if error.code == FORBIDDEN:
                cluster.parsed(kinds.CONFIG_MAP).append(ConfigMap(key, forbidden=True))
        else:
            # For the names "." and "..", the path is that of something else.
            cluster.add(kinds.CONFIG_MAP, [found] if found and config_map_key(found) == key else [])


def _has_waiting_gang(cluster: ClusterBuilder) -> bool:
    return any(not pod.node and gang_key(pod) for pod in cluster.parsed(kinds.POD))


def _has_failed_by_itself(item: Json) -> bool:
    """Tell whether a pod has failed with no reason from its kubelet. Jobs leave many, and they decide nothing."""
    status = item.get("status")
    return isinstance(status, dict) and status.get("phase") == "Failed" and not status.get("reason")
