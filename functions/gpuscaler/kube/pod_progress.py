"""How far a bound pod that holds a device has got in starting."""

from collections.abc import Sequence

from gpuscaler.model.pod import CRASH_LOOP, Progress
from gpuscaler.model.resources import may_be_device
from gpuscaler.parsing.fields import Json, get_int, get_map, get_maps, get_str, get_time
from gpuscaler.parsing.text import one_line

_RESTARTS_OF_A_LOOP = 5


def parse_progress(spec: Json, status: Json, ready: bool) -> Progress:
    """Judge by the containers that have the device, since a sidecar runs on when they have failed."""
    users = {get_str(container, "name") for container in get_maps(spec, "containers") if _has_device(container)}
    statuses = [each for each in get_maps(status, "containerStatuses") if not users or get_str(each, "name") in users]
    first_runs = [
        get_time(get_map(each, "state", "running"), "startedAt") for each in statuses if not each.get("restartCount")
    ]
    return Progress(
        accepted=get_time(status, "startTime"),
        started=min(filter(None, first_runs), default=None),
        stalled="" if ready else one_line(_why_not_running(status, statuses), 60),
    )


def _has_device(container: Json) -> bool:
    resources = get_map(container, "resources")
    names = (*get_map(resources, "requests"), *get_map(resources, "limits"))
    return bool(resources.get("claims")) or any(may_be_device(str(name)) for name in names)


def _why_not_running(status: Json, statuses: Sequence[Json]) -> str:
    """Return what the STATUS column of kubectl would show, or an empty string if a container runs."""
    if any(_runs(each) and get_int(each, "restartCount") < _RESTARTS_OF_A_LOOP for each in statuses):
        return ""
    if is_pending := get_str(status, "phase", "Pending") == "Pending":
        inits = get_maps(status, "initContainerStatuses")
        # A sidecar is an init container that stays, and is done with once it has started.
        for done, each in enumerate(inits):
            is_last_word = done == len(inits) - 1 and _reason(statuses) in ("", "PodInitializing")
            if get_map(each, "state", "terminated").get("exitCode") != 0 and (is_last_word or not each.get("ready")):
                reason = _reason([each])
                return f"Init:{done}/{len(inits)}" if reason in ("", "PodInitializing") else f"Init:{reason}"
    if any(map(_runs, statuses)):
        return CRASH_LOOP
    return _reason(statuses) or ("Pending" if is_pending else "")


def _runs(container_status: Json) -> bool:
    return "running" in get_map(container_status, "state")


def _reason(statuses: Sequence[Json]) -> str:
    states = (get_map(each, "state", state) for state in ("waiting", "terminated") for each in statuses)
    return next(filter(None, (get_str(state, "reason") for state in states)), "")
