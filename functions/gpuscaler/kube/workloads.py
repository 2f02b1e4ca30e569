"""The table of workload kinds, with the pods that each one's controller creates from a spec."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from math import ceil

from gpuscaler.errors import InputError
from gpuscaler.kube.constraints import parse_resources
from gpuscaler.kube.kinds import Resource
from gpuscaler.model.gang_kinds import LWS_NAME
from gpuscaler.model.pod import Pod
from gpuscaler.model.resources import is_accelerator
from gpuscaler.parsing.fields import Json, get_bool, get_int, get_map, get_maps, get_required, get_str

MAX_REPLICAS = 50_000
_KUBEFLOW_JOB = "training.kubeflow.org/job-name"
_RAY_GANG_LABELS = ("ray.io/gang-scheduling-enabled", "ray.io/scheduler-name", "volcano.sh/queue-name")
_KSERVE_CONTAINERS = (
    *("model", "huggingface", "triton", "pytorch", "tensorflow", "onnx", "sklearn", "xgboost", "lightgbm"),
    *("paddle", "pmml", "art"),
)


@dataclass(frozen=True)
class PodSet:
    """The pods that a workload makes from one template. Each is named by the prefix and an index."""

    prefix: str
    template: Json
    count: int
    _: KW_ONLY
    first: int | None = 0
    """The first index, or None for a single pod whose name is the prefix."""
    gang: str = ""
    minimum: int = 0
    """How many pods of the gang must run together, if not all."""
    note: str = ""
    """What was assumed, as a clause about the workload."""


@dataclass(frozen=True, eq=False)
class WorkloadKind(Resource):
    """A resource whose controller creates pods."""

    pod_sets: Callable[[str, Json], Iterator[PodSet]]
    """Takes the workload's name and its manifest."""
    _: KW_ONLY
    label: str = ""
    """The label in which its controller puts the workload's name on each pod."""
    child: str = ""
    """The kind of the object that it names after itself, and that owns the pods."""

    def owns(self, name: str, pod: Pod) -> bool:
        """Tell whether a pod in the workload's namespace was made for the workload of this name."""
        if self.name == "Pod":
            return pod.name == name
        if self.child and pod.owner and pod.owner.kind == self.child:
            return name in (pod.owner.name, pod.owner.name.rpartition("-")[0].removesuffix("-raycluster"))
        if pod.owner and pod.owner.kind == self.name:
            return pod.owner.name == name
        return bool(self.label) and pod.labels.get(self.label) == name


def _count(spec: Json, key: str, default: int) -> int:
    if not 0 <= (count := get_int(spec, key, default)) <= MAX_REPLICAS:
        raise InputError(f"its {key} asks for {count} pods; the limit is 0 to {MAX_REPLICAS:,}")
    return count


def _pod(name: str, manifest: Json) -> Iterator[PodSet]:
    yield PodSet(name, manifest, 1, first=None)


def _replicas(name: str, manifest: Json) -> Iterator[PodSet]:
    spec = get_map(manifest, "spec")
    yield PodSet(name, _with_own_claims(get_map(spec, "template"), spec), _count(spec, "replicas", 1))


def _with_own_claims(template: Json, spec: Json) -> Json:
    """Add a spec's `volumeClaimTemplates`, whose claims are made for each pod, as an ephemeral volume's are."""
    own = [
        {"name": get_str(get_map(claim, "metadata"), "name"), "ephemeral": {"volumeClaimTemplate": claim}}
        for claim in get_maps(spec, "volumeClaimTemplates")
    ]
    pod_spec = get_map(template, "spec")
    return {**template, "spec": {**pod_spec, "volumes": [*get_maps(pod_spec, "volumes"), *own]}}


def _job(name: str, manifest: Json) -> Iterator[PodSet]:
    spec = get_map(manifest, "spec")
    parallelism = get_int(spec, "parallelism", 1)
    count = min(parallelism, get_int(spec, "completions", parallelism))
    yield PodSet(name, get_map(spec, "template"), _count({"parallelism": count}, "parallelism", 1))


def _cron_job(name: str, manifest: Json) -> Iterator[PodSet]:
    return _job(name, get_map(manifest, "spec", "jobTemplate"))


def _job_set(name: str, manifest: Json) -> Iterator[PodSet]:
    for job in get_maps(get_map(manifest, "spec"), "replicatedJobs"):
        prefix = f"{name}-{get_required(job, 'name')}"
        gang = prefix if get_maps(job, "dependsOn") else name
        for index in range(_count(job, "replicas", 1)):
            yield from (replace(pods, gang=gang) for pods in _job(f"{prefix}-{index}", get_map(job, "template")))


def _leader_worker_set(name: str, manifest: Json) -> Iterator[PodSet]:
    templates = get_map(manifest, "spec", "leaderWorkerTemplate")
    worker, size = get_map(templates, "workerTemplate"), _count(templates, "size", 1)
    first, worker = (
        _with_own_claims(each, templates) for each in (get_map(templates, "leaderTemplate") or worker, worker)
    )
    for index in range(_count(get_map(manifest, "spec"), "replicas", 1) if size else 0):
        leader = f"{name}-{index}"
        yield PodSet(leader, first, 1, first=None, gang=leader)
        if size > 1:
            yield PodSet(leader, worker, size - 1, first=1, gang=leader)


def _kubeflow_job(key: str, name: str, manifest: Json, workers: int = 1) -> Iterator[PodSet]:
    spec = get_map(manifest, "spec")
    if not (roles := get_map(spec, key)):
        raise InputError(f"spec.{key} is missing")
    counts = {role: _count(get_map(roles, role), "replicas", workers if role == "Worker" else 1) for role in roles}
    minimum = get_int(get_map(spec, "runPolicy", "schedulingPolicy"), "minAvailable")
    if not minimum and (fewest := get_int(get_map(spec, "elasticPolicy"), "minReplicas")):
        minimum = fewest + sum(count for role, count in counts.items() if role.lower() != "worker")
    for role, count in counts.items():
        yield PodSet(f"{name}-{role.lower()}", get_map(roles, role, "template"), count, gang=name, minimum=minimum)


def _volcano_job(name: str, manifest: Json) -> Iterator[PodSet]:
    spec = get_map(manifest, "spec")
    tasks = get_maps(spec, "tasks")
    minimum = get_int(spec, "minAvailable") or sum(
        get_int(task, "minAvailable", get_int(task, "replicas")) for task in tasks
    )
    for index, task in enumerate(tasks):
        prefix, count = f"{name}-{get_str(task, 'name', f'default{index}')}", _count(task, "replicas", 0)
        template = get_map(task, "template")
        pod_spec = {"priorityClassName": get_str(spec, "priorityClassName"), **get_map(template, "spec")}
        yield PodSet(prefix, {**template, "spec": pod_spec}, count, gang=name, minimum=minimum)


def _ray(path: tuple[str, ...], name: str, manifest: Json) -> Iterator[PodSet]:
    """Yield the head and the workers. Ray runs with any number of workers, unless a batch scheduler is asked for."""
    if get_map(manifest, "spec", "clusterSelector"):
        return
    if not (spec := get_map(manifest, *path)):
        raise InputError(f"{'.'.join(path)} is missing")
    labels = get_map(manifest, "metadata", "labels")
    gang = name if any(get_str(labels, label, "false") != "false" for label in _RAY_GANG_LABELS) else ""
    yield PodSet(f"{name}-head", get_map(spec, "headGroupSpec", "template"), 1, first=None, gang=gang)
    for group in get_maps(spec, "workerGroupSpecs"):
        prefix, template = f"{name}-{get_str(group, 'groupName', 'group')}-worker", get_map(group, "template")
        wanted = max(_count(group, "replicas", 0), _count(group, "minReplicas", 0))
        replicas = 0 if get_bool(group, "suspend") else max(0, min(wanted, get_int(group, "maxReplicas", wanted)))
        if (hosts := _count(group, "numOfHosts", 1)) <= 1 or not replicas:
            yield PodSet(prefix, template, replicas, gang=gang)
            continue
        for index in range(replicas):
            yield PodSet(f"{prefix}-{index}", template, hosts, gang=gang or f"{prefix}-{index}")


def _inference_service(name: str, manifest: Json) -> Iterator[PodSet]:
    spec = get_map(manifest, "spec")
    if not get_map(spec, "predictor"):
        raise InputError("spec.predictor is missing")
    for key in ("predictor", "transformer", "explainer"):
        if not (component := get_map(spec, key)):
            continue
        containers = [get_map(component, field) for field in _KSERVE_CONTAINERS if field in component]
        containers += get_maps(component, "containers")
        metadata = {field: get_map(component, field) for field in ("labels", "annotations")}
        template, prefix = {"metadata": metadata, "spec": {**component, "containers": containers}}, f"{name}-{key}"
        count, note = _count(component, "minReplicas", 1), ""
        if not count:
            count, note = 1, f"scales its {key} to zero, so the one pod for a first request is planned"
        if "workerSpec" in component:
            for index in range(count):
                yield from _multi_node(f"{prefix}-{index}", template, get_map(component, "workerSpec"))
            continue
        if key == "predictor" and "model" in component and not get_map(component, "model", "resources"):
            note = "takes its resources from a ServingRuntime, which is not read; set spec.predictor.model.resources"
        yield PodSet(prefix, template, count, note=note)


def _multi_node(name: str, head: Json, workers: Json) -> Iterator[PodSet]:
    """Yield KServe's head, and as many workers as hold the rest of the GPUs that the parallel sizes call for."""
    total = _count(workers, "pipelineParallelSize", 1) * _count(workers, "tensorParallelSize", 1)
    worker = {"spec": {**workers, "containers": list(get_maps(workers, "containers")) or [{}]}}
    of_head, of_worker = _accelerators(head), _accelerators(worker)
    resource = next(iter(of_head | of_worker), "nvidia.com/gpu")
    each = sum(of_worker.values()) or 1
    first = sum(of_head.values()) or (total - 1) % each + 1
    yield PodSet(name, head if of_head else _asking_for(head, resource, first), 1, first=None, gang=name)
    if total > first:
        template = worker if of_worker else _asking_for(worker, resource, each)
        yield PodSet(f"{name}-worker", template, ceil((total - first) / each), gang=name)


def _accelerators(template: Json) -> dict[str, int]:
    return {
        resource: count
        for container in get_maps(get_map(template, "spec"), "containers")[:1]
        for key in ("limits", "requests")
        for resource, count in parse_resources(get_map(container, "resources"), key).items()
        if is_accelerator(resource)
    }


def _asking_for(template: Json, resource: str, count: int) -> Json:
    spec = get_map(template, "spec")
    first, *others = get_maps(spec, "containers") or [{}]
    resources = {**get_map(first, "resources"), "limits": {**get_map(first, "resources", "limits"), resource: count}}
    return {**template, "spec": {**spec, "containers": [{**first, "resources": resources}, *others]}}


def _kubeflow(name: str, key: str, versions: tuple[str, ...] = ("v1",), workers: int = 1) -> WorkloadKind:
    pod_sets = partial(_kubeflow_job, key, workers=workers)
    return WorkloadKind(name, "kubeflow.org", versions, f"{name.lower()}s", pod_sets, label=_KUBEFLOW_JOB)


_V1 = ("v1",)
BUILT_IN = (
    WorkloadKind("Pod", "", _V1, "pods", _pod),
    WorkloadKind("Deployment", "apps", _V1, "deployments", _replicas, child="ReplicaSet"),
    WorkloadKind("ReplicaSet", "apps", _V1, "replicasets", _replicas),
    WorkloadKind("StatefulSet", "apps", _V1, "statefulsets", _replicas),
    WorkloadKind("Job", "batch", _V1, "jobs", _job),
)
"""The kinds whose controllers the simulator models too."""
LEADER_WORKER_SET = WorkloadKind(
    "LeaderWorkerSet", "leaderworkerset.x-k8s.io", _V1, "leaderworkersets", _leader_worker_set, label=LWS_NAME
)
VOLCANO_JOB = WorkloadKind("Job", "batch.volcano.sh", ("v1alpha1",), "jobs", _volcano_job, label="volcano.sh/job-name")
WORKLOAD_KINDS = (
    *BUILT_IN,
    WorkloadKind("CronJob", "batch", _V1, "cronjobs", _cron_job, child="Job"),
    WorkloadKind(
        "JobSet", "jobset.x-k8s.io", ("v1alpha2",), "jobsets", _job_set, label="jobset.sigs.k8s.io/jobset-name"
    ),
    LEADER_WORKER_SET,
    VOLCANO_JOB,
    _kubeflow("PyTorchJob", "pytorchReplicaSpecs"),
    _kubeflow("TFJob", "tfReplicaSpecs"),
    _kubeflow("MPIJob", "mpiReplicaSpecs", ("v2beta1", "v1"), workers=0),
    _kubeflow("XGBoostJob", "xgbReplicaSpecs"),
    _kubeflow("PaddleJob", "paddleReplicaSpecs"),
    _kubeflow("JAXJob", "jaxReplicaSpecs"),
    WorkloadKind("RayCluster", "ray.io", _V1, "rayclusters", partial(_ray, ("spec",)), label="ray.io/cluster"),
    WorkloadKind("RayJob", "ray.io", _V1, "rayjobs", partial(_ray, ("spec", "rayClusterSpec")), child="RayCluster"),
    WorkloadKind(
        "RayService", "ray.io", _V1, "rayservices", partial(_ray, ("spec", "rayClusterConfig")), child="RayCluster"
    ),
    WorkloadKind(
        "InferenceService",
        "serving.kserve.io",
        ("v1beta1",),
        "inferenceservices",
        _inference_service,
        label="serving.kserve.io/inferenceservice",
    ),
)


def workload_kind(name: str, api_group: str) -> WorkloadKind | None:
    """Return the table's row for a kind. Without an API group, its name is enough."""
    return next((kind for kind in WORKLOAD_KINDS if kind.name == name and api_group in ("", kind.api_group)), None)
