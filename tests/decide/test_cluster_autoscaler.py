import pytest

from gpuscaler.model.actions import PatchNode
from tests.addons import cluster_autoscaler_status, config_map, helm, shared
from tests.builders import GPU, World, findings, group, minutes, pod, seconds

LABEL = "k8s.amazonaws.com/accelerator"
PROSE = (
    "Cluster-autoscaler status at 2026-12-01 11:59:50.1 +0000 UTC:\nCluster-wide:\n\nNodeGroups:\n  Name:        t4\n"
)


def labelled(plan):
    return {
        each.node: each.labels[LABEL] for each in plan.actions if isinstance(each, PatchNode) and LABEL in each.labels
    }


def test_a_node_is_labelled_as_it_joins_and_before_it_is_ready():
    with World(group("t4", mode="assist")).simulated(t4={"joins_after": "10s"}) as sim:
        sim.account.groups["t4"].resize(1)
        sim.run(seconds(18))

        [node] = sim.api.all("nodes")
        assert node["metadata"]["labels"][LABEL] == "nvidia-t4"
        assert node["status"]["conditions"][0]["status"] == "False"


def test_an_observed_group_and_a_label_that_is_there_are_left_alone():
    world = World(group("watched", mode="observe"), group("t4", mode="assist"))
    world.join("watched")
    world.join("t4", labels={LABEL: "theirs"})

    assert labelled(world.plan()) == {}


def test_where_only_shared_names_are_advertised_a_finding_gives_the_flag_instead():
    world = World(group("t4", mode="assist")).submit(helm({"a": shared(4, renameByDefault=True)}))
    world.join("t4", gpus=0, age=minutes(1))
    ours = world.join(
        "t4", gpus=0, allocatable={GPU + ".shared": "4"}, labels={LABEL: "x"}, annotations={"gpuscaler/labelled": "1"}
    )

    plan = world.plan()

    assert labelled(plan) == {ours: None}
    assert "--node-info-cache-expire-time" in findings(plan)["PeerNeedsFlag"]


@pytest.mark.parametrize(
    "status",
    [cluster_autoscaler_status("t4"), config_map("cluster-autoscaler-status", {"status": PROSE})],
    ids=["yaml", "prose"],
)
def test_a_group_that_cluster_autoscaler_manages_is_not_fought_over(status):
    plan = World(group("t4")).submit(status, pod("asr")).plan()

    assert plan.launches == {}
    assert "delete-tags" in findings(plan)["ManagedByPeer"]


@pytest.mark.parametrize(
    ("status", "settings"),
    [
        (cluster_autoscaler_status("t4", age=minutes(30)), {}),
        (cluster_autoscaler_status("t4", age=-minutes(30)), {}),
        (config_map("cluster-autoscaler-status", {"status": "nodeGroups:\n- name: t4\n"}, "ml"), {}),
        (cluster_autoscaler_status("t4-cpu"), {}),
        (cluster_autoscaler_status("t4"), {"dryRun": True}),
    ],
    ids=["stopped", "from the future", "no time", "other groups", "dry run"],
)
def test_otherwise_the_group_is_ours(status, settings):
    assert World(group("t4"), **settings).submit(status, pod("asr")).plan().launches == {"t4": 1}
