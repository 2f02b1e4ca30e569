"""Names the workload that a pod belongs to, from the pod alone."""

from gpuscaler.model.pod import Pod

_BY_LABEL = {"leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet", "jobset.sigs.k8s.io/jobset-name": "JobSet"}
_BY_HASH = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_MONTH_IN_MINUTES = 31 * 24 * 60


def workload_of(pod: Pod) -> str:
    """Return `Kind/name` of what a person made: a Deployment and not its ReplicaSet, a CronJob and not its Job."""
    for label, kind in _BY_LABEL.items():
        if label in pod.labels:
            return f"{kind}/{pod.labels[label]}"
    if not pod.owner or pod.owner.kind == "Node":
        return f"Pod/{pod.name}"
    stem, _, suffix = pod.owner.name.rpartition("-")
    for label, kind in _BY_HASH.items():
        if pod.owner.kind == "ReplicaSet" and pod.labels.get(label) == suffix:
            return f"{kind}/{stem}"
    if pod.owner.kind == "Job" and _is_scheduled_time(suffix, pod):
        return f"CronJob/{stem}"
    return f"{pod.owner.kind}/{pod.owner.name}"


def _is_scheduled_time(suffix: str, pod: Pod) -> bool:
    """Tell whether a Job's suffix is a CronJob's, which counts the minutes from 1970 until the run was due."""
    if not pod.created or not suffix.isdecimal() or len(suffix) != 8:
        return False
    return -1 <= pod.created.timestamp() / 60 - int(suffix) < _MONTH_IN_MINUTES
