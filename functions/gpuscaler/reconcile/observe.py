"""Read the cluster and the account afresh. A list that does not arrive whole raises, and nothing is decided."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuscaler.decide.placement.pod_classes import why_ignored
from gpuscaler.decide.view.gangs import gang_key, gangs_of
from gpuscaler.errors import RefusedError
from gpuscaler.kube import kinds
from gpuscaler.kube.addons import CLUSTER_AUTOSCALER_STATUS
from gpuscaler.kube.client import FORBIDDEN, NOT_FOUND, UNBOUND, UNFINISHED, KubeClient
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.kinds import Kind, Parsed
from gpuscaler.log import logger
from gpuscaler.model.addons import ConfigMap
from gpuscaler.model.group import Mode
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import State
from gpuscaler.model.well_known import OUR_TAINTS
from gpuscaler.parsing.fields import Json, get_map, get_str
from gpuscaler.reconcile.clients import Clients


def observe(
    clients: Clients,
    state: State,
    between_pages: Callable[[], None] = lambda: None,
    notice_events: Sequence[Json] = (),
    everything: bool = False,
) -> Snapshot:
    """Read what the decision needs. With `everything`, read all pods and PDBs even if no group has an instance."""

    def read(kind: Kind[Parsed], fields: str = "") -> None:
        _read(clients.kube, cluster, kind, between_pages, fields)

    # The time of the earliest read: an intent must not expire between the read that it corrects and the decision.
    now = clients.clock.now()
    account = clients.account.read(notice_events)
    between_pages()
    declared = {name for group in account.groups for name in group.declared_resources}
    cluster = ClusterBuilder()
    has_nodes = everything or any(group.instances for group in account.groups)
    if not has_nodes:
        read(kinds.POD, UNBOUND)
    if has_nodes or any(not why_ignored(pod, declared) for pod in cluster.parsed(kinds.POD)):
        # One list for waiting and running pods alike: between two, a pod could be bound and be counted twice.
        cluster = ClusterBuilder()
        read(kinds.POD, UNFINISHED)
    if any(group.instances and group.mode is Mode.SCALE for group in account.groups):
        for page in clients.kube.pages_of(kinds.POD, "status.phase=Failed"):
            cluster.add(kinds.POD, [item for item in page["items"] if get_str(get_map(item, "status"), "reason")])
            between_pages()
    read(kinds.NODE)
    read(kinds.DAEMON_SET)
    read(kinds.CONFIG_MAP, f"metadata.name={CLUSTER_AUTOSCALER_STATUS}")
    for key in cluster.mounted_config_maps():
        _read_config_map(clients, key, cluster)
    pods = cluster.parsed(kinds.POD)
    if any(not pod.node and gang_key(pod) for pod in pods):
        _read_gangs(clients.kube, cluster, between_pages)
    nodes, ours = cluster.parsed(kinds.NODE), {instance.id for group in account.groups for instance in group.instances}
    if everything or any(group.instances and group.mode is Mode.SCALE for group in account.groups):
        read(kinds.PDB)
    tainted = [node.instance for node in nodes if any(taint.key in OUR_TAINTS for taint in node.taints)]
    account = replace(account, orphan_states=clients.account.power_of(sorted(set(tainted) - ours - {""})))
    foreign = {node.name for node in nodes if node.instance and node.instance not in ours}
    if any(pod.claims and (pod.node not in foreign if pod.node else pod.wants_device(declared)) for pod in pods):
        read(kinds.CLAIM)
        read(kinds.VOLUME)
        read(kinds.STORAGE_CLASS)
    if any(
        term.namespace_selector
        for pod in pods
        for term in (*pod.requirements.affinity, *pod.requirements.anti_affinity)
    ):
        read(kinds.NAMESPACE)
    return Snapshot(now, cluster.build(), account, state)


def _read(
    kube: KubeClient,
    cluster: ClusterBuilder,
    kind: Kind[Parsed],
    between_pages: Callable[[], None],
    fields: str = "",
    namespace: str = "",
) -> None:
    """Add a kind's objects to `cluster`. An optional kind that is not installed or not granted has none."""
    try:
        for page in kube.pages_of(kind, fields, namespace):
            cluster.add(kind, page["items"])
            between_pages()
    except RefusedError as error:
        if not kind.optional or error.code not in (FORBIDDEN, NOT_FOUND):
            raise
        cluster.parsed(kind).clear()
        logger.warning(str(error))
        between_pages()


def _read_gangs(kube: KubeClient, cluster: ClusterBuilder, between_pages: Callable[[], None]) -> None:
    waiting = [pod for pod in cluster.parsed(kinds.POD) if not pod.node and pod.pod_group]
    if any(pod.volcano_group for pod in waiting):
        _read(kube, cluster, kinds.VOLCANO_POD_GROUP, between_pages)
        _read(kube, cluster, kinds.VOLCANO_QUEUE, between_pages)
    if any(not pod.volcano_group for pod in waiting):
        _read(kube, cluster, kinds.COSCHEDULING_POD_GROUP, between_pages)
    # Members that have succeeded still count towards their gang's size.
    gangs = gangs_of(cluster.parsed(kinds.POD), cluster.pod_groups())
    partial = [gang for gang in gangs if gang.waiting and (gang.bound or len(gang.members) < gang.minimum)]
    known = {pod.key for pod in cluster.parsed(kinds.POD)}
    for namespace in sorted({gang.members[0].namespace for gang in partial}):
        finished = ClusterBuilder()
        _read(kube, finished, kinds.POD, between_pages, "status.phase=Succeeded", namespace)
        cluster.parsed(kinds.POD).extend(
            pod for pod in finished.parsed(kinds.POD) if gang_key(pod) and pod.key not in known
        )


def _read_config_map(clients: Clients, key: str, cluster: ClusterBuilder) -> None:
    try:
        found = clients.kube.get(kinds.CONFIG_MAP.path(*key.split("/", 1)))
    except RefusedError as error:
        if error.code != FORBIDDEN:
            raise
        cluster.parsed(kinds.CONFIG_MAP).append(ConfigMap(key, forbidden=True))
    else:
        cluster.add(kinds.CONFIG_MAP, [found] if found else [])
