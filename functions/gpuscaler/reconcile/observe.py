"""The cluster and the account, read afresh. Any list that does not arrive whole raises, and nothing is decided."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuscaler.decide.placement.pod_classes import why_ignored
from gpuscaler.decide.view.gangs import gang_key, gangs_of
from gpuscaler.errors import RefusedError
from gpuscaler.kube.addons import CLUSTER_AUTOSCALER_STATUS
from gpuscaler.kube.client import (
    DAEMON_SETS,
    FORBIDDEN,
    NODES,
    NOT_FOUND,
    PDBS,
    PODS,
    STORAGE_CLASSES,
    UNBOUND,
    UNFINISHED,
    path_of,
)
from gpuscaler.kube.cluster import ClusterBuilder
from gpuscaler.kube.pod_groups import COSCHEDULING, VOLCANO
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
    def read(kind: str, path: str, fields: str = "") -> None:
        for page in clients.kube.pages(path, fields):
            cluster.add(kind, page["items"])
            between_pages()

    # The time of the earliest read: an intent must not expire between the read that it corrects and the decision.
    now = clients.clock.now()
    account = clients.account.read(notice_events)
    between_pages()
    declared = {name for group in account.groups for name in group.declared_resources}
    cluster = ClusterBuilder()
    has_nodes = everything or any(group.instances for group in account.groups)
    if not has_nodes:
        read("Pod", PODS, UNBOUND)
    if has_nodes or any(not why_ignored(pod, declared) for pod in cluster.parsed["Pod"]):
        # One list for waiting and running pods alike: between two, a pod could be bound and be counted twice.
        cluster = ClusterBuilder()
        read("Pod", PODS, UNFINISHED)
    if any(group.instances and group.mode is Mode.SCALE for group in account.groups):
        for page in clients.kube.pages(PODS, "status.phase=Failed"):
            cluster.add("Pod", [each for each in page["items"] if get_str(get_map(each, "status"), "reason")])
            between_pages()
    read("Node", NODES)
    read("DaemonSet", DAEMON_SETS)
    read("ConfigMap", path_of("configmaps"), f"metadata.name={CLUSTER_AUTOSCALER_STATUS}")
    for key in cluster.mounted_config_maps():
        _read_config_map(clients, key, cluster)
    pods = cluster.parsed["Pod"]
    if any(not pod.node and gang_key(pod) for pod in pods):
        _read_gangs(clients, cluster, between_pages)
    nodes, ours = cluster.parsed["Node"], {each.id for group in account.groups for each in group.instances}
    if everything or any(group.instances and group.mode is Mode.SCALE for group in account.groups):
        read("PodDisruptionBudget", PDBS)
    tainted = [node.instance for node in nodes if any(taint.key in OUR_TAINTS for taint in node.taints)]
    account = replace(account, orphan_states=clients.account.power_of(sorted(set(tainted) - ours - {""})))
    foreign = {node.name for node in nodes if node.instance and node.instance not in ours}
    if any(pod.claims and (pod.node not in foreign if pod.node else pod.wants_device(declared)) for pod in pods):
        read("PersistentVolumeClaim", path_of("persistentvolumeclaims"))
        read("PersistentVolume", path_of("persistentvolumes"))
        read("StorageClass", STORAGE_CLASSES)
    if any(
        term.namespace_selector
        for pod in pods
        for term in (*pod.requirements.affinity, *pod.requirements.anti_affinity)
    ):
        read("Namespace", path_of("namespaces"))
    return Snapshot(now, cluster.build(), account, state)


def _read_gangs(clients: Clients, cluster: ClusterBuilder, between_pages: Callable[[], None]) -> None:
    waiting = [pod for pod in cluster.parsed["Pod"] if not pod.node and pod.pod_group]
    lists = [("PodGroup", path_of("podgroups", api=VOLCANO if pod.volcano_group else COSCHEDULING)) for pod in waiting]
    lists += [("Queue", path_of("queues", api=VOLCANO)) for pod in waiting if pod.volcano_group]
    for kind, path in sorted(set(lists)):
        try:
            cluster.add(kind, clients.kube.items(path))
        except RefusedError as error:
            if error.code not in (FORBIDDEN, NOT_FOUND):
                raise
            logger.warning(str(error))
        between_pages()
    # Members that have succeeded still count towards their gang's size.
    gangs = gangs_of(cluster.parsed["Pod"], cluster.parsed["PodGroup"])
    partial = [gang for gang in gangs if gang.waiting and (gang.bound or len(gang.members) < gang.minimum)]
    known = {pod.key for pod in cluster.parsed["Pod"]}
    for namespace in sorted({gang.members[0].namespace for gang in partial}):
        finished = ClusterBuilder()
        for page in clients.kube.pages(path_of("pods", namespace), "status.phase=Succeeded"):
            finished.add("Pod", page["items"])
            between_pages()
        cluster.parsed["Pod"] += [pod for pod in finished.parsed["Pod"] if gang_key(pod) and pod.key not in known]


def _read_config_map(clients: Clients, key: str, cluster: ClusterBuilder) -> None:
    try:
        found = clients.kube.get(path_of("configmaps", *key.split("/", 1)))
    except RefusedError as error:
        if error.code != FORBIDDEN:
            raise
        cluster.parsed["ConfigMap"].append(ConfigMap(key, forbidden=True))
    else:
        cluster.add("ConfigMap", [found] if found else [])
