"""Posting Kubernetes Events, in the time that is left once the plan has been acted on."""

from collections.abc import Callable, Mapping, Sequence

from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube.client import path_of
from gpuscaler.log import logger
from gpuscaler.model.plan import Notice
from gpuscaler.reconcile.system import System
from gpuscaler.wire.fields import stamp
from gpuscaler.wire.text import one_line


def tell(
    system: System, notices: Sequence[Notice], told: Mapping[str, str], in_time: Callable[[], bool]
) -> dict[str, str]:
    """Returns what each subject has now been told."""
    known = {each.key: told[each.key] for each in notices if each.key in told}
    for notice in sorted(notices, key=lambda each: each.key in known):
        if known.get(notice.key) == notice.gist:
            continue
        if not in_time():
            break
        try:
            if not system.settings.dry_run:
                _post(system, notice)
        except RefusedError as error:  # Its namespace is being deleted, or a quota is full.
            logger.warning(f"no Event for {notice.name}: {error}")
        except UnavailableError as error:
            logger.warning(f"Events will be posted later: {error}")
            break
        if notice.warning:
            logger.warning(notice.message, extra={"reason": notice.reason})
        known[notice.key] = notice.gist
    return known


def _post(system: System, notice: Notice) -> None:
    namespace, _, name = notice.name.rpartition("/")
    now = stamp(system.clock.now())
    about = {"apiVersion": "v1", "kind": notice.kind, "name": name, "uid": notice.uid}
    event = {
        "metadata": {"generateName": f"{name[:200].rstrip('.-')}-"},
        "involvedObject": about | ({"namespace": namespace} if namespace else {}),
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": one_line(notice.message, 1000),
        "source": {"component": "gpuscaler"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    system.kube.write("POST", path_of("events", namespace or "default"), event)
