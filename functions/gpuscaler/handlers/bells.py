"""What is worth waking a reconcile for. All else waits for the tick."""

import threading
from datetime import timedelta

from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.groups import Replies, build_account
from gpuscaler.aws.queue import Queue
from gpuscaler.decide.demand import why_ignored
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.handlers.watcher import Bell, Watcher
from gpuscaler.kube.client import NODES, PODS, UNBOUND
from gpuscaler.kube.pods import parse_pod
from gpuscaler.log import logger
from gpuscaler.model.group import Group, Mode
from gpuscaler.model.marks import ACCELERATOR_LABEL, INSTANCE_TYPE
from gpuscaler.model.resources import is_accelerator, is_extended
from gpuscaler.reconcile.system import System
from gpuscaler.wire.fields import Json, part, text_map

_GROUPS_LIFE = timedelta(minutes=1)


def watchers(system: System, queue: Queue) -> list[Watcher]:
    groups = _KnownGroups(system)

    def is_our_demand(item: Json) -> bool:
        pod = parse_pod(item)
        if not pod.unschedulable:
            return False
        names = pod.needs.requests
        depends_on_groups = any(map(is_extended, names)) and not any(map(is_accelerator, names))
        declared = {name for group in groups.get() for name in group.declared_resources} if depends_on_groups else set()
        return not why_ignored(pod, declared)

    def wants_the_label(item: Json) -> bool:
        """Cluster Autoscaler takes a node as its template after a minute of Ready, which a tick could miss."""
        labels = text_map(part(item, "metadata"), "labels")
        kind = bundled().types.get(labels.get(INSTANCE_TYPE, ""))
        if ACCELERATOR_LABEL in labels or (kind.maker != "NVIDIA" if kind else INSTANCE_TYPE not in labels):
            return False
        return any(group.mode is not Mode.OBSERVE for group in groups.get())

    bells = Bell("unschedulable-pod", PODS, UNBOUND, is_our_demand), Bell("gpu-node", NODES, "", wants_the_label)
    return [Watcher(bell, system, queue) for bell in bells]


class _KnownGroups:
    def __init__(self, system: System) -> None:
        self._system = system
        self._groups: tuple[Group, ...] = ()
        self._stale_at = system.clock.now()
        self._lock = threading.Lock()

    def get(self) -> tuple[Group, ...]:
        with self._lock:
            if (now := self._system.clock.now()) >= self._stale_at:
                self._stale_at = now + _GROUPS_LIFE
                try:
                    self._groups = build_account(Replies(groups=self._system.account.groups()), {}).groups
                except (UnavailableError, InputError) as error:
                    logger.warning(f"keeping the groups as they were last read: {error}")
            return self._groups
