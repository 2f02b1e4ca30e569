import json

import pytest

from gpuscaler.model.plan_format import plan_json
from tests.builders import GPU, World, group, minutes, pod, reservation, targeting
from tests.dra import DraWorld, claim, claiming, device, sharing

PRICED = {"gpuscaler:hourly-price": "8"}


def split(world):
    """Each namespace's dollars and devices. The parts must add up to the whole."""
    costs = world.plan().costs
    assert costs.unallocated + sum(each.hourly for each in costs.namespaces.values()) == pytest.approx(costs.hourly)
    return {name: (round(each.hourly, 3), round(each.devices, 3)) for name, each in costs.namespaces.items()}


@pytest.mark.parametrize("mode", ["scale", "assist", "observe"])
def test_a_price_is_split_by_the_gpus_that_unfinished_pods_hold(mode):
    world = World(group("t4", "g4dn.12xlarge", mode=mode, tags=PRICED))
    node = world.join("t4")
    world.submit(
        pod("train", 2, on=node, wants={"vpc.amazonaws.com/efa": "1"}),
        pod("burn", on=node, owner="DaemonSet", namespace="nvidia"),
        pod("done", on=node, phase="Succeeded", namespace="old"),
        pod("web", 0, on=node, namespace="web"),
        pod("waits", 4, namespace="later"),
    )

    document = json.loads(plan_json(world.plan()))

    assert document["costs"] == {"hourly": 8, "unallocated": 2, "namespaces": {"ml": 4, "nvidia": 2}}
    row = document["nodes"][0]
    assert (row["hourlyPrice"], row["market"], row["devicesInUse"], row["devices"]) == (8, "on-demand", 3, 4)
    assert row["pods"] == ["ml/train", "nvidia/burn"]
    assert row["message"] == f"{node} runs ml/train, with 3 of 4 GPUs in use"


@pytest.mark.parametrize(
    ("kind", "offered", "wants", "expected"),
    [
        ("g4dn.xlarge", {GPU: "4"}, {GPU: "1"}, (2, 0.25)),
        ("g4dn.xlarge", {GPU: "0", f"{GPU}.shared": "4"}, {f"{GPU}.shared": "1"}, (2, 0.25)),
        ("p4d.24xlarge", {GPU: "0", "nvidia.com/mig-1g.5gb": "56"}, {"nvidia.com/mig-1g.5gb": "7"}, (1, 1)),
        (
            "p4d.24xlarge",
            {GPU: "7", "nvidia.com/mig-3g.20gb": "1", "nvidia.com/mig-1g.5gb": "4"},
            {"nvidia.com/mig-3g.20gb": "1"},
            (0.429, 0.429),
        ),
        ("inf2.24xlarge", {"aws.amazon.com/neuron": "6"}, {"aws.amazon.com/neuron": "3"}, (4, 3)),
        (
            "inf2.24xlarge",
            {"aws.amazon.com/neuron": "6", "aws.amazon.com/neuroncore": "12"},
            {"aws.amazon.com/neuroncore": "3"},
            (2, 1.5),
        ),
        ("g4dn.xlarge", {GPU: "0", "aliyun.com/gpu-mem": "16"}, {"aliyun.com/gpu-mem": "4"}, (2, 0.25)),
        pytest.param("g4dn.12xlarge", {GPU: "0"}, {GPU: "1"}, (2, 1), id="its plugin is down"),
        pytest.param("g4dn.12xlarge", {GPU: "3"}, {GPU: "3"}, (6, 3), id="it has lost a GPU"),
    ],
)
def test_a_part_of_a_device_pays_for_that_part(kind, offered, wants, expected):
    world = World(group("a", kind, tags=PRICED))
    world.submit(pod("one", 0, wants=wants, on=world.join("a", allocatable=offered)))

    assert split(world) == {"ml": expected}


def test_pods_that_hold_more_than_the_node_offers_pay_its_price_once():
    world = World(group("t4", tags=PRICED))
    node = world.join("t4")
    world.submit([pod(name, on=node, namespace=name) for name in "ab"])

    assert split(world) == {"a": (4, 0.5), "b": (4, 0.5)}


def test_a_shared_claim_is_paid_once_and_admin_access_is_free():
    world = DraWorld(group("t4", "g4dn.12xlarge", tags=PRICED))
    node = world.publish("t4", 4)
    admin = claim("admin", on=node, holds=["gpu-0", "gpu-3"])
    for result in admin["status"]["allocation"]["devices"]["results"]:
        result["adminAccess"] = True
    world.submit(claiming("own", on=node, holds=["gpu-0", "gpu-1"]), claim("both", on=node, holds=["gpu-2"]), admin)
    world.submit(sharing("a", "both", on=node), sharing("b", "both", on=node), sharing("monitor", "admin", on=node))

    held = world.plan().nodes[0].cost.pods

    assert {key: usage.hourly for key, usage in held.items()} == {"ml/own": 4, "ml/a": 1, "ml/b": 1}
    assert split(world) == {"ml": (6, 3)}


def test_a_claimed_mig_slice_pays_by_its_compute():
    world = DraWorld(group("t4", tags=PRICED))
    slices = [device(f"mig-{size}", type="mig", profile=f"{size}g.20gb", parentUUID="a") for size in (3, 4)]
    world.submit(claiming("own", on=world.publish("t4", slices), holds=["mig-3"]))

    assert split(world) == {"ml": (3.429, 0.429)}


def test_an_extended_resource_that_dra_serves_is_paid_for():
    world = DraWorld(group("t4", "g4dn.12xlarge", tags=PRICED))
    node = world.publish("t4", 4)
    by_class = {"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "2"}
    world.submit(pod("a", on=node), pod("b", 0, wants=by_class, on=node, namespace="b"))

    assert split(world) == {"ml": (2, 1), "b": (4, 2)}


def test_only_what_is_billed_by_the_hour_costs_anything():
    world = World(
        group("t4", tags=PRICED),
        group("spot", template={"InstanceMarketOptions": {"MarketType": "spot"}}),
        group("held", template=targeting("cr-1")),
        group("new", "g99.xlarge"),
    )
    world.replies.append(reservation("cr-1"))
    world.launch("t4")
    world.launch("t4", minutes(90), lifecycle="Standby", power="stopped")
    world.launch("spot")
    world.instances[-1]["InstanceLifecycle"] = "spot"
    world.submit(pod("prepaid", on=world.join("held")))
    world.instances[-1]["CapacityReservationId"] = "cr-1"
    world.launch("new")

    plan = world.plan()

    assert [
        (node.group, node.cost.market, node.cost.hourly) for node in sorted(plan.nodes, key=lambda n: n.instance)
    ] == [
        ("t4", "on-demand", 8),
        ("t4", "on-demand", 0),
        ("spot", "spot", 0.526),
        ("held", "reserved", 0),
        ("new", "on-demand", None),
    ]
    assert (plan.costs.hourly, plan.costs.devices, plan.costs.unpriced) == (8.526, 3, 1)
    assert split(world) == {"ml": (0, 1)}
