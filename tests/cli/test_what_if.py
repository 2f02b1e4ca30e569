"""What `plan` answers for manifests, from files and against a simulated cluster."""

import io
import json

import pytest
from typer.testing import CliRunner

from gpuscaler.cli import live
from gpuscaler.cli.main import app
from gpuscaler.decide.pipeline import decide
from gpuscaler.kube.transport import Reply
from gpuscaler.log import logger
from tests.builders import GPU, NOW, World, container, group, minutes, pod

TAINTED = {f"k8s.io/cluster-autoscaler/node-template/taint/{GPU}": "present:NoSchedule"}


def template(gpus=1, **spec):
    return {"spec": {"containers": [container(cpu="1", **({GPU: gpus} if gpus else {}))]} | spec}


def manifest(kind, api_version="", name="work", metadata=None, **spec):
    metadata = {"name": name, "namespace": "ml"} | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def deployment(replicas=1, metadata=None, **spec):
    return manifest("Deployment", "apps/v1", metadata=metadata, replicas=replicas, template=template(**spec))


def hpa(minimum):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "work"}
    return manifest("HorizontalPodAutoscaler", "autoscaling/v2", scaleTargetRef=target, minReplicas=minimum)


def roles(**counts):
    return {role: {"replicas": count, "template": template(int(role != "Launcher"))} for role, count in counts.items()}


def kubeflow(kind, key, more=None, **counts):
    return manifest(kind, "kubeflow.org/v1", **{f"{key}ReplicaSpecs": roles(**counts)}, **(more or {}))


def ray(**workers):
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [{"template": template()} | workers]}


def kserve(**predictor):
    return manifest("InferenceService", "serving.kserve.io/v1beta1", predictor=predictor)


def priority_class(name, value, **more):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    } | more


def planned(world, *manifests):
    """Return the nodes launched, the pods by name, and the messages of the findings about the manifests."""
    snapshot, findings = world.submit(*manifests).saved().snapshot_and_findings(world.settings, NOW)
    launched = sum(decide(snapshot, world.settings).launches.values())
    said = "\n".join(f"{finding.why.reason}: {finding.why.text}" for finding in findings)
    return launched, {each.name: each for each in snapshot.cluster.pods}, said


JOB = {"spec": {"parallelism": 2, "template": template()}}
ONE_GPU = {"resources": {"limits": {GPU: 1}}}
# Each with the nodes that it gets from a large group, and from a group of at most three.
KINDS = {
    "CronJob": (manifest("CronJob", "batch/v1", jobTemplate=JOB), 2, 2),
    "JobSet": (manifest("JobSet", replicatedJobs=[{"name": "a", "replicas": 2, "template": JOB}]), 4, 0),
    "LeaderWorkerSet": (
        manifest("LeaderWorkerSet", replicas=2, leaderWorkerTemplate={"size": 2, "workerTemplate": template()}),
        4,
        2,
    ),
    "PyTorchJob": (kubeflow("PyTorchJob", "pytorch", Master=None, Worker=3), 4, 0),
    "elastic": (kubeflow("PyTorchJob", "pytorch", {"elasticPolicy": {"minReplicas": 2}}, Worker=4), 4, 3),
    "TFJob": (kubeflow("TFJob", "tf", Chief=1, PS=1, Worker=2), 4, 0),
    "MPIJob": (kubeflow("MPIJob", "mpi", Launcher=1, Worker=4), 4, 0),
    "MPIJob with no count": (kubeflow("MPIJob", "mpi", Launcher=None, Worker=None), 0, 0),
    "XGBoostJob": (kubeflow("XGBoostJob", "xgb", Master=1, Worker=1), 2, 2),
    "PaddleJob": (kubeflow("PaddleJob", "paddle", Worker=4), 4, 0),
    "JAXJob": (kubeflow("JAXJob", "jax", Worker=4), 4, 0),
    "Volcano": (manifest("Job", "batch.volcano.sh/v1alpha1", tasks=[{"replicas": 4, "template": template()}]), 4, 0),
    "Volcano with a task's minimum": (
        manifest(
            "Job", "batch.volcano.sh/v1alpha1", tasks=[{"replicas": 4, "minAvailable": 2, "template": template()}]
        ),
        4,
        3,
    ),
    "RayCluster": (manifest("RayCluster", "ray.io/v1", **ray(replicas=1, minReplicas=4)), 4, 3),
    "RayJob": (manifest("RayJob", "ray.io/v1", rayClusterSpec=ray(replicas=9, maxReplicas=2, numOfHosts=2)), 4, 2),
    "RayService": (manifest("RayService", "ray.io/v1", rayClusterConfig=ray(replicas=2)), 2, 2),
    "InferenceService": (kserve(minReplicas=4, model=ONE_GPU), 4, 3),
    "scaled to zero": (kserve(minReplicas=0, containers=[ONE_GPU]), 1, 1),
    "multi-node": (kserve(model={}, workerSpec={"pipelineParallelSize": 2, "tensorParallelSize": 2}), 4, 0),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_gets_its_nodes_and_a_gang_gets_all_or_none(name):
    workload, *expected = KINDS[name]

    assert [planned(World(group("t4", maximum=most, tags=TAINTED)), workload)[0] for most in (10, 3)] == expected


def test_a_group_of_several_zones_serves_a_gang_that_its_manifest_does_not_mark():
    launched, _, said = planned(World(group("t4", zones=("us-east-1a", "us-east-1b"))), KINDS["JAXJob"][0])

    assert launched == 4
    assert "gpuscaler/gang" in said


def test_roles_that_select_different_nodes_are_served_by_different_groups():
    def job(kind):
        pods = template(nodeSelector={"node.kubernetes.io/instance-type": kind})
        return {"name": kind[:2], "template": {"spec": {"parallelism": 2, "template": pods}}}

    workload = manifest("JobSet", replicatedJobs=[job("g4dn.xlarge"), job("g6.xlarge")])

    assert planned(World(group("t4"), group("l4", "g6.xlarge")), workload)[0] == 4


def test_workloads_of_one_name_share_neither_pods_nor_a_gang():
    assert planned(World(group("t4", maximum=5)), KINDS["JAXJob"][0], KINDS["PaddleJob"][0])[0] == 4


@pytest.mark.parametrize(("target", "nodes"), [(deployment(), 6), (deployment(8), 8), (deployment(0), 0)])
def test_an_autoscaler_raises_its_target_to_its_minimum(target, nodes):
    assert planned(World(group("t4")), hpa(6), target)[0] == nodes


@pytest.mark.parametrize(
    ("replicas", "bounds", "nodes"),
    [(1, {"minReplicaCount": 3}, 3), (5, {"maxReplicaCount": 2}, 2), (0, {"minReplicaCount": 2}, 2), (0, {}, 1)],
)
def test_a_scaled_object_bounds_its_deployment_and_wakes_it_from_zero(replicas, bounds, nodes):
    scaled = manifest("ScaledObject", "keda.sh/v1alpha1", scaleTargetRef={"name": "work"}, **bounds)

    assert planned(World(group("t4")), scaled, deployment(replicas))[0] == nodes


def test_each_pod_of_a_leader_worker_set_gets_its_claims():
    zone = {"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": ["us-east-1b"]}]}
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "b"}} | {
        "provisioner": "ebs.csi.aws.com",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [zone],
    }
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "b"}}]
    workload = manifest(
        "LeaderWorkerSet",
        leaderWorkerTemplate={"size": 2, "workerTemplate": template(), "volumeClaimTemplates": claims},
    )

    assert [planned(World(group("t4", zones=(f"us-east-1{z}",))), storage, workload)[0] for z in "ab"] == [0, 2]


def running(count):
    world = World(group("t4"))
    for index in range(count):
        name = world.join("t4", age=minutes(30))
        owner = {"ownerReferences": [{"controller": True, "kind": "ReplicaSet", "name": "work-5d4f"}]}
        world.submit(pod(f"work-5d4f-{index}", on=name, metadata=owner))
    return world


def test_an_autoscaler_for_a_running_target_adds_only_the_missing_pods():
    assert planned(running(2), hpa(6), deployment(2, {"uid": "1"}))[0] == 4
    assert "Deployment work, is not in the files" in planned(running(2), hpa(6))[2]


@pytest.mark.parametrize(("replicas", "nodes"), [(1, 0), (2, 0), (5, 3)])
def test_running_pods_count_towards_their_manifest(replicas, nodes):
    assert planned(running(2), deployment(replicas))[0] == nodes


def test_a_changed_template_takes_the_place_of_the_running_pods():
    launched, pods, _ = planned(running(2), deployment(2, containers=[container(cpu="2", **{GPU: 1})]))

    assert (launched, list(pods)) == (0, ["work-0", "work-1"])


def test_status_shows_what_runs_whatever_manifests_lie_beside_it(caplog):
    changed = deployment(2, containers=[container(cpu="2", **{GPU: 1})])

    printed = json.loads(run("status", "-o", "json", manifests=[*running(2).documents(), changed]).stdout)

    assert (printed["devicesInUse"], printed["waste"]) == (2, [])
    assert "take manifests: Deployment ml/work" in caplog.text


def test_a_pod_that_exists_is_not_admitted_again():
    launched, pods, _ = planned(
        World(group("t4", tags=TAINTED)), pod("asr"), priority_class("a", 7, globalDefault=True)
    )

    assert (launched, pods["asr"].priority) == (0, 0)


@pytest.mark.parametrize(
    ("name", "priority"), [("", 7), ("low", -20), ("system-cluster-critical", 2 * 10**9), ("x", 0)]
)
def test_a_manifest_gets_the_priority_of_its_class(name, priority):
    classes = priority_class("usual", 7, globalDefault=True), priority_class("low", -20)

    _, pods, said = planned(World(group("t4")), deployment(priorityClassName=name), *classes)

    assert pods["work-0"].priority == priority
    assert ("ReferenceMissing" in said) == (name == "x")


def test_the_pods_of_a_volcano_job_get_its_priority_class():
    tasks = [{"name": "a", "replicas": 1, "template": template()}]
    job = manifest("Job", "batch.volcano.sh/v1alpha1", priorityClassName="low", tasks=tasks)

    assert planned(World(), job, priority_class("low", -20))[1]["work-a-0"].priority == -20


def test_a_manifest_gets_the_overhead_and_scheduling_of_its_runtime_class():
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata"}} | {
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": {"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
    }

    needs = planned(World(), runtime, deployment(runtimeClassName="kata"))[1]["work-0"].requirements
    _, pods, said = planned(World(), runtime, deployment(runtimeClassName="kata", nodeSelector={"kata": "no"}))

    assert (needs.requests["cpu"], [term.key for term in needs.node_selector]) == (1250, ["kata"])
    assert {toleration.key for toleration in needs.tolerations} == {"kata", GPU}
    assert not pods
    assert "differ on kata" in said


@pytest.mark.parametrize(
    ("unknown", "words"),
    [
        (manifest("Deploymnet", "apps/v1"), "did you mean Deployment?"),
        (manifest("PytorchJob", "kubeflow.org/v1"), "did you mean PyTorchJob?"),
        (manifest("TrainJob", "trainer.kubeflow.org/v1alpha1", runtimeRef={"name": "torch"}), "TrainJob ml/work"),
        (manifest("Service", "serving.knative.dev/v1", template=template()), "Service ml/work"),
        (manifest("LLMInferenceService", "serving.kserve.io/v1alpha1"), "write them as a Deployment"),
        (manifest("Workflow", "argoproj.io/v1alpha1", workflowTemplateRef={"name": "train"}), "Workflow ml/work"),
        (manifest("RenderFarm", "example.com/v1", wants={GPU: 2}), "RenderFarm ml/work"),
    ],
)
def test_a_workload_that_is_not_understood_is_named(unknown, words):
    assert words in planned(World(), unknown)[2]


def test_a_workload_with_no_template_is_named_once():
    _, pods, said = planned(World(group("t4")), manifest("Deployment", "apps/v1", replicas=50, templates=template()))

    assert (pods, said.count("Deployment ml/work is not planned: the pod template")) == ({}, 1)


@pytest.mark.parametrize(("most", "nodes"), [(10, 8), (7, 4)])
def test_manifests_with_one_generate_name_are_separate_workloads(most, nodes):
    job = KINDS["JAXJob"][0] | {"metadata": {"generateName": "sweep-"}}

    assert planned(World(group("t4", maximum=most)), job, job)[0] == nodes


def test_objects_that_make_no_pods_and_those_that_are_applied_are_passed_over():
    quiet = (
        manifest("Service", "v1"),
        manifest("ResourceQuota", "v1", hard={GPU: 1}),
        manifest("Role", "rbac.authorization.k8s.io/v1"),
        manifest("ServiceMonitor", "monitoring.coreos.com/v1"),
        manifest("Rollout", "argoproj.io/v1alpha1", metadata={"uid": "1"}, template=template()),
    )

    assert planned(World(), *quiet) == (0, {}, "")


def run(*arguments, manifests):
    return CliRunner().invoke(app, [*arguments, "-"], input=json.dumps(manifests))


def test_standard_input_with_no_groups_suggests_live():
    printed = json.loads(run("plan", "-o", "json", manifests=[deployment()]).stdout)

    assert [each["name"] for each in printed["pods"]] == ["ml/work-0"]
    assert any("--live" in finding["message"] for finding in printed["findings"])


def test_a_warning_from_the_log_is_a_plain_line(monkeypatch):
    monkeypatch.setattr(logger.registered_handler, "stream", written := io.StringIO())

    run("plan", "--cluster", "dev", manifests=list(World(group("t4")).documents()))
    logger.warning("afterwards")

    plain, afterwards = written.getvalue().splitlines()
    assert plain.startswith("gpuscaler: no group is tagged for the cluster 'dev'")
    assert json.loads(afterwards)["message"] == "afterwards"


def test_a_manifest_with_no_name_is_refused():
    result = run("plan", manifests=[deployment(metadata={"name": None})])

    assert (result.exit_code, "metadata.name is missing" in result.stderr) == (2, True)


def test_live_refuses_a_saved_cluster():
    result = run("plan", "--live", manifests=[pod("asr")])

    assert (result.exit_code, "--live takes manifests" in result.stderr) == (2, True)


@pytest.mark.slow
def test_live_reads_the_claims_of_a_manifest_and_a_pod_group_whose_kind_is_not_installed(monkeypatch):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    workload = deployment(2, volumes=[volume])
    workload["spec"]["template"]["metadata"] = {"annotations": {"scheduling.k8s.io/group-name": "work"}}
    claim = manifest("PersistentVolumeClaim", "v1", "data", volumeName="shared")
    shared = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "shared"}, "spec": {}}
    pod_group = manifest("PodGroup", "scheduling.volcano.sh/v1beta1", minMember=2)
    with World(group("t4")).submit(claim, shared).simulated() as sim:
        request = sim.api.request
        monkeypatch.setattr(
            sim.api, "request", lambda *asked: Reply(404, {}) if "volcano" in asked[1] else request(*asked)
        )
        monkeypatch.setattr(live, "connect", lambda *_, **__: sim.clients)

        printed = json.loads(run("plan", "--live", "-o", "json", manifests=[workload, pod_group]).stdout)

    assert [each["verdict"] for each in printed["pods"]] == ["launch", "launch"]


@pytest.mark.slow
def test_live_plans_against_the_cluster_and_reads_what_the_manifests_refer_to(monkeypatch):
    served = {
        "/apis/scheduling.k8s.io/v1/priorityclasses": Reply(
            200, {"kind": "List", "items": [priority_class("low", -20)]}
        ),
        "/apis/apps/v1/namespaces/ml/deployments": Reply(200, {"kind": "List", "items": [deployment(2, {"uid": "1"})]}),
        "/apis/node.k8s.io/v1/runtimeclasses": Reply(403, {"message": "forbidden"}),
    }
    spare = manifest("Job", "batch/v1", "spare", template=template(priorityClassName="low", runtimeClassName="kata"))
    with running(2).simulated() as sim:
        request = sim.api.request
        monkeypatch.setattr(sim.api, "request", lambda *asked: served.get(asked[1]) or request(*asked))
        monkeypatch.setattr(live, "connect", lambda *_, **__: sim.clients)

        result = run("plan", "--live", "-o", "json", manifests=[hpa(5), spare])
        explained = run("explain", "ml/work-2", "--live", manifests=[deployment(3)])

        assert (len(sim.api.all("pods")), sim.sizes()) == (2, {"t4": 2})
    printed = json.loads(result.stdout)
    assert [each["count"] for each in printed["actions"] if each["kind"] == "launch"] == [3]
    assert {each["name"]: each["reason"] for each in printed["pods"]}["ml/spare-0"] == "Expendable"
    assert any("you may not list runtimeclasses" in finding["message"] for finding in printed["findings"])
    assert "t4" in explained.stdout
