"""An object past a limit costs only itself, and is named."""

import json
from pathlib import Path

import pytest

from gpuscaler.kube.constraints import REQUIRED
from gpuscaler.kube.limits import Limit
from gpuscaler.model.formatting import MAX_MESSAGE
from gpuscaler.model.plan import NodeState, Verdict
from tests.addons import daemon_set
from tests.builders import (
    ZONE,
    World,
    budget,
    container,
    findings,
    gang,
    group,
    idle_for,
    minutes,
    node_affinity,
    pod,
    states,
)


def term(index):
    return {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": f"a{index}"}}}


def each_of(count, make):
    return [make(index) for index in range(count)]


FIELDS = {
    Limit.NAME: lambda count: {"annotations": {"gpuscaler/gang": "a" * count}},
    Limit.ANNOTATION: lambda count: {"annotations": {"gpuscaler/note": "a" * count}},
    Limit.LABELS: lambda count: {"labels": dict.fromkeys(each_of(count, str), "a")},
    Limit.CONTAINERS: lambda count: {"initContainers": [container()] * (count - 1)},
    Limit.RESOURCES: lambda count: {"wants": dict.fromkeys(each_of(count - 4, "a.io/r{}".format), "1")},
    Limit.CLAIMS: lambda count: {"volumes": [{"persistentVolumeClaim": {"claimName": "a"}}] * count},
    Limit.HOST_PORTS: lambda count: {
        "initContainers": [{"restartPolicy": "Always", "ports": each_of(count, lambda index: {"hostPort": index + 1})}]
    },
    Limit.TOLERATIONS: lambda count: {"tolerations": [{"key": "a"}] * count},
    Limit.POD_TERMS: lambda count: {"affinity": {"podAffinity": {REQUIRED: each_of(count, term)}}},
    Limit.SPREAD: lambda count: {"topologySpreadConstraints": each_of(count, term)},
    Limit.NODE_TERMS: lambda count: {"affinity": node_affinity(*[[("a", "Exists")]] * count)},
    Limit.REQUIREMENTS: lambda count: {"nodeSelector": dict.fromkeys(each_of(count, str), "a")},
    Limit.VALUES: lambda count: {"affinity": node_affinity([("a", "In", *each_of(count, str))])},
}


def unreadable(plan):
    return [finding.subject for finding in plan.findings if finding.why.reason == "Unreadable"]


@pytest.mark.parametrize("limit", FIELDS, ids=lambda limit: limit.name)
def test_a_pending_pod_past_a_limit_is_named_and_the_others_get_their_nodes(limit):
    plan = World(group("t4")).submit(pod("odd", **FIELDS[limit](limit.most + 1)), pod("asr")).plan()

    assert (plan.launches, plan.verdict("odd"), unreadable(plan)) == ({"t4": 1}, Verdict.BLOCKED, ["pod/ml/odd"])
    assert f"{limit.most + 1:,} {limit.noun}" in findings(plan)["Unreadable"]


@pytest.mark.parametrize("limit", FIELDS, ids=lambda limit: limit.name)
def test_a_pod_at_a_limit_is_read_and_what_is_said_of_it_is_short(limit):
    plan = World(group("t4")).submit(pod("odd", **FIELDS[limit](limit.most))).plan()

    [report] = plan.pods
    assert unreadable(plan) == []
    assert (
        max(len(report.cause), len(report.why.message), *(len(event.message) for event in plan.events)) <= MAX_MESSAGE
    )


@pytest.mark.parametrize("taints", [[], ["gpuscaler/leaving=idle:NoSchedule"]], ids=["idle", "being removed"])
def test_a_running_pod_past_a_limit_keeps_its_node(taints):
    world = World(group("t4"))
    host = world.join("t4", taints=taints, **idle_for(minutes(50)))

    plan = world.submit(pod("odd", on=host, **FIELDS[Limit.POD_TERMS](2000))).plan()

    assert {action.kind for action in plan.actions} <= {"protect", "mark", "restore", "tag"}
    assert [action.node for action in plan.actions if action.kind == "restore"] == [host] * len(taints)
    assert [action.instances for action in plan.actions if action.kind == "protect"] == [(host,)]


def test_a_finished_pod_past_a_limit_keeps_no_node():
    world = World(group("t4"))
    host = world.join("t4")

    plan = world.submit(pod("odd", on=host, phase="Failed", **FIELDS[Limit.POD_TERMS](2000))).plan()

    assert (states(plan), plan.pods) == ({host: NodeState.IDLE}, ())


def test_a_daemon_sets_pod_with_a_huge_image_leaves_its_starting_node_on_its_way():
    world = World(group("t4"))
    host = world.join("t4", gpus=0, age=minutes(2))
    huge = [{"name": "a", "image": "habana" * 80_000}]

    plan = world.submit(
        daemon_set("odd", containers=huge), pod("odd-a", on=host, owner="DaemonSet", containers=huge), pod("asr")
    ).plan()

    assert (plan.launches, plan.verdict("asr")) == ({}, Verdict.WAIT)
    assert unreadable(plan) == ["daemonset/nvidia/odd", "pod/ml/odd-a"]


def test_other_kinds_have_the_same_limits():
    many = [{"key": "a", "operator": "In", "values": each_of(Limit.VALUES.most + 1, str)}]
    volume = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": many}]}}}
    world = World(group("t4")).submit(
        {"kind": "PersistentVolume", "metadata": {"name": "a"}, "spec": volume},
        budget("a", 1) | {"spec": {"selector": {"matchExpressions": many}}},
        {"kind": "StorageClass", "metadata": {"name": "a"}, "allowedTopologies": [{"matchLabelExpressions": many}]},
        pod("a" * 600),
    )

    kinds = [subject.partition("/")[0] for subject in unreadable(world.plan())]

    assert kinds == ["persistentvolume", "pod", "poddisruptionbudget", "storageclass"]


@pytest.mark.slow
def test_huge_gang_names_stop_no_other_pod_and_stay_out_of_the_state():
    odd = [gang(name, 1, size=2, annotations={"gpuscaler/gang": name * 200_000})[0] for name in "abc"]
    with World(group("t4")).submit(odd, pod("asr")).simulated() as sim:
        sim.run(minutes(1.5))

        assert sim.launched() == {"t4": 1}
        assert unreadable(sim.plans[0]) == ["pod/ml/a-0", "pod/ml/b-0", "pod/ml/c-0"]
        assert len(json.dumps(sim.api.all("configmaps"))) < 5000


@pytest.mark.parametrize("limit", Limit, ids=lambda limit: limit.name)
def test_the_docs_state_each_limit(limit):
    rows = (Path(__file__).parents[2] / "docs/interface.md").read_text().splitlines()

    assert [row for row in rows if row.startswith(f"| {limit.noun}") and row.endswith(f"| {limit.most:,} |")]
