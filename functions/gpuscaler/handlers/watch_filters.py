"""Choose the changes to pods and Nodes that trigger a reconcile. All others wait for the tick."""

import threading
from datetime import timedelta

from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.groups import build_account
from gpuscaler.aws.queue import Queue
from gpuscaler.aws.replies import Replies
from gpuscaler.decide.placement.pod_classes import why_ignored
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.handlers.watcher import Watcher, WatchSpec
from gpuscaler.kube import kinds
from gpuscaler.kube.client import UNBOUND
from gpuscaler.kube.pods import parse_pod
from gpuscaler.log import logger
from gpuscaler.model.gpu_labels import CAPACITY_TYPE, GPU_SHARING, KARPENTER_CAPACITY_TYPE
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.resources import is_accelerator, is_extended
from gpuscaler.model.well_known import ACCELERATOR_LABEL, INSTANCE_TYPE
from gpuscaler.parsing.fields import Json, get_map, get_str_map
from gpuscaler.reconcile.clients import Clients

_GROUPS_LIFE = timedelta(minutes=1)


def watchers(clients: Clients, queue: Queue) -> list[Watcher]:
    groups = _KnownGroups(clients)
    karpenter = any(level.karpenter_labels for level in (clients.settings, *clients.settings.groups.values()))
    expected = (GPU_SHARING, CAPACITY_TYPE, *(KARPENTER_CAPACITY_TYPE,) * karpenter)

    def is_our_demand(item: Json) -> bool:
        pod = parse_pod(item)
        if not pod.unschedulable:
            return False
        names = pod.requirements.requests
        depends_on_groups = any(map(is_extended, names)) and not any(map(is_accelerator, names))
        declared = {name for group in groups.get() for name in group.declared_resources} if depends_on_groups else set()
        return not why_ignored(pod, declared)

    def wants_labels(item: Json) -> bool:
        """Return whether a Node may need the accelerator label or the GPU labels.

        Cluster Autoscaler takes a node as its template once it has been Ready for a minute, so a tick could be too
        late. A pod that selects on the GPU labels waits for them.
        """
        labels = get_str_map(get_map(item, "metadata"), "labels")
        kind = bundled().types.get(labels.get(INSTANCE_TYPE, ""))
        if not kind.devices if kind else INSTANCE_TYPE not in labels:
            return False
        is_nvidia = not kind or kind.maker == "NVIDIA"
        if all(key in labels for key in (*expected, *(ACCELERATOR_LABEL,) * is_nvidia)):
            return False
        return any(group.mode is not Mode.OBSERVE for group in groups.get())

    specs = (
        WatchSpec("unschedulable-pod", kinds.POD.path(), UNBOUND, is_our_demand),
        WatchSpec("gpu-node", kinds.NODE.path(), "", wants_labels),
    )
    return [Watcher(spec, clients, queue) for spec in specs]


class _KnownGroups:
    """The opted-in groups, read at most once a minute."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._groups: tuple[Group, ...] = ()
        self._stale_at = clients.clock.now()
        self._lock = threading.Lock()

    def get(self) -> tuple[Group, ...]:
        with self._lock:
            if (now := self._clients.clock.now()) >= self._stale_at:
                self._stale_at = now + _GROUPS_LIFE
                try:
                    self._groups = build_account(Replies(groups=self._clients.account.groups()), {}).groups
                except (UnavailableError, InputError) as error:
                    logger.warning(f"keeping the groups as they were last read: {error}")
            return self._groups
