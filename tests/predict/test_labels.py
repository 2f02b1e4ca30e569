"""Labels that appear after boot, and launches that are known to be futile."""

import pytest

from gpuscaler.model.plan import Verdict
from tests.addons import PRESENT, daemon_set, helm, node_group, node_template_of, nodeadm, operator, shared
from tests.builders import World, findings, group, minutes, node_affinity, pod

PRODUCT, MEMORY = "nvidia.com/gpu.product", "nvidia.com/gpu.memory"
HELM_AFFINITY = node_affinity(
    [("feature.node.kubernetes.io/pci-10de.present", "In", "true")], [(PRESENT, "In", "true")]
)
ANYWHERE = [{"operator": "Exists"}]


@pytest.mark.parametrize(
    ("term", "chosen"),
    [
        ([(PRODUCT, "In", "NVIDIA-A10G")], "a10g"),
        ([(PRODUCT, "NotIn", "Tesla-T4", "NVIDIA-A10G")], "l40s"),
        ([(MEMORY, "Gt", "40000")], "l40s"),
        ([(MEMORY, "Gt", "16000"), (MEMORY, "Lt", "30000")], "a10g"),
        ([("nvidia.com/gpu.family", "Exists"), ("topology.ebs.csi.aws.com/zone", "In", "us-east-1a")], "t4"),
        ([(PRESENT, "DoesNotExist")], None),
    ],
)
def test_a_pod_can_ask_for_a_discovered_label_from_zero(term, chosen):
    world = World(group("t4"), group("a10g", "g5.xlarge"), group("l40s", "g6e.xlarge"))

    plan = world.submit(operator(), pod("asr", affinity=node_affinity(term))).plan()

    assert plan.launches == ({chosen: 1} if chosen else {})


def test_no_such_label_is_promised_where_nothing_would_set_it():
    assert PRODUCT not in node_template_of(World(group("t4")).submit(helm(gfd=False))).labels


@pytest.mark.parametrize("installed", [helm(), operator()], ids=["helm", "operator"])
def test_a_taint_that_keeps_the_plugin_off_blocks_the_launch(installed):
    world = World(group("t4", user_data=nodeadm(taints=["dedicated=speech:NoSchedule"])))

    plan = world.submit(installed, pod("asr", tolerations=ANYWHERE)).plan()

    assert plan.verdict("asr") is Verdict.BLOCKED
    assert "dedicated=speech" in plan.pod("asr").why.text
    assert "DaemonSet nvidia/" in findings(plan)["PluginCannotRun"]


@pytest.mark.parametrize(
    ("version", "gfd", "launches"), [("1.34", False, {}), ("1.35", False, {"t4": 1}), ("1.34", True, {"t4": 1})]
)
def test_the_charts_affinity_needs_nfd_or_a_recent_nodeadm(version, gfd, launches):
    reply, tags = node_group("t4", version=version)
    world = World(group("t4", tags=tags)).submit(helm(gfd=gfd, affinity=HELM_AFFINITY), pod("asr"))
    world.replies.append(reply)

    assert world.plan().launches == launches


def test_a_missing_config_map_blocks_the_launch():
    plugin, _ = helm({"a": shared(2)}, gfd=False)

    plan = World(group("t4")).submit(plugin, pod("asr")).plan()

    assert plan.launches == {}
    assert "nvidia/sharing" in plan.pod("asr").why.text


def test_mps_without_its_daemon_blocks_the_launch():
    plan = World(group("t4")).submit(helm({"a": shared(2, "mps")}, gfd=False), pod("asr")).plan()

    assert "MPS control daemon" in plan.pod("asr").why.text


@pytest.mark.parametrize(
    "installed", [[], helm(gfd=False, nodeSelector={"baked-into": "the-image"})], ids=["none", "unknown"]
)
def test_where_it_cannot_be_told_it_warns_and_launches(installed):
    plan = World(group("t4")).submit(installed, pod("asr")).plan()

    assert plan.launches == {"t4": 1}
    assert "PluginUnseen" in findings(plan)


def test_another_makers_plugin_must_run_too():
    world = World(group("inf", "inf2.xlarge", user_data=nodeadm(taints=["neuron:NoSchedule"])))
    world.submit(
        daemon_set("neuron-device-plugin"),
        pod("a", gpus=0, wants={"aws.amazon.com/neuroncore": "1"}, tolerations=ANYWHERE),
    )

    assert world.plan().pod("a").why.reason == "PluginCannotRun"


@pytest.mark.parametrize(("driver", "verdict"), [(True, Verdict.WAIT), (False, Verdict.LAUNCH)])
def test_a_node_gets_longer_where_the_operator_builds_the_driver(driver, verdict):
    world = World(group("t4")).submit(operator(driver=driver), pod("asr"))
    world.join("t4", gpus=0, age=minutes(20))

    assert world.plan().verdict("asr") is verdict


@pytest.mark.parametrize("label", ["nvidia.com/gpu.family", "k8s.amazonaws.com/accelerator"])
def test_a_plugin_may_select_on_a_label_that_is_set_after_boot(label):
    world = World(group("t4", user_data=nodeadm())).submit(
        helm(affinity=node_affinity([(label, "Exists")])), pod("asr")
    )

    assert world.plan().launches == {"t4": 1}
