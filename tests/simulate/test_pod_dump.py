import json

import pytest
import yaml

from gpuscaler.simulate.gpu_models import types_with
from gpuscaler.simulate.trace import read_trace
from gpuscaler.simulate.workload import Job


def at(minute):
    return f"2026-03-02T00:{minute:02}:00Z"


def saved(name, phase="Succeeded", state=None, resource="nvidia.com/gpu", **spec):
    """Return a pod that was created at minute 1 and started at minute 3, as kubectl prints it."""
    resources = {"requests": {"cpu": "500m", "memory": "2Gi", resource: "1"}, "limits": {resource: "1"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "ml", "uid": name, "creationTimestamp": at(1)},
        "spec": {"nodeName": "node", "containers": [{"name": "main", "resources": resources}], **spec},
        "status": {
            "phase": phase,
            "startTime": at(3),
            "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(5)}],
            "containerStatuses": [{"name": "main", "state": state or {"terminated": {"finishedAt": at(13)}}}],
        },
    }


def read(*items, dump=json.dumps):
    return read_trace(dump({"apiVersion": "v1", "items": list(items), "kind": "List"}).encode())


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_pod_arrives_when_it_was_created_and_runs_as_long_as_it_held_its_node(dump):
    workload = read(saved("done"), dump=dump)

    assert (workload.jobs, workload.notes) == ([Job(60, 600, 1, 500, 2048, "ml")], [])


def test_a_running_pod_ends_with_the_dump_and_a_lost_one_when_it_last_changed():
    running = saved("running", "Running", {"running": {"startedAt": at(4)}})
    lost = saved("lost", "Failed", {"terminated": {"finishedAt": None}})

    workload = read(saved("done"), running, lost)

    assert [job.duration for job in workload.jobs] == [600, 600, 120]
    assert workload.notes == [f"Cut short: 1 running pod, at {at(13)}, the latest time in the dump."]


def test_a_pods_choice_of_gpu_is_kept_and_its_other_selectors_are_named():
    rule = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["g5.xlarge", "g6.xlarge"]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}

    workload = read(
        saved("a", nodeSelector={"nvidia.com/gpu.product": "Tesla-T4", "team": "ml"}),
        saved("b", nodeSelector={"gpuscaler/gpu-name": "l4"}, affinity={"nodeAffinity": affinity}),
    )

    assert [job.types for job in workload.jobs] == [types_with("t4"), ("g6.xlarge",)]
    assert workload.notes == ["Not modelled in the pods: selector team."]


def test_every_pod_that_is_no_job_is_named():
    workload = read(
        saved("done"),
        saved("broken", containers=[]),
        "text",
        saved("waits", "Pending", nodeName=""),
        saved("mig", resource="nvidia.com/mig-1g.5gb"),
    )

    assert workload.notes == [
        "Left out: 1 pod that cannot be read, since spec.containers is missing (ml/broken).",
        "Left out: 1 pod that cannot be read (item 3).",
        "Left out: 1 pod that never ran (ml/waits).",
        "Left out: 1 pod with nvidia.com/mig-1g.5gb in place of nvidia.com/gpu (ml/mig).",
    ]
