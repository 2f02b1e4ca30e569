"""Pods that claim their devices through DRA."""

from datetime import timedelta

import pytest

from gpuscaler.model.state import State
from tests.addons import MIG, daemon_set
from tests.builders import TAG, group, minutes, pod, verdicts
from tests.dra import (
    ATTRIBUTE,
    DRIVER,
    DraWorld,
    at_least,
    claim,
    claim_spec,
    claim_template,
    claiming,
    device,
    device_class,
    request,
    sharing,
)
from tests.rollouts import steps

GROUPS = {"t4": "g4dn.xlarge", "four": "g4dn.12xlarge", "l40s": "g6e.xlarge"}
NEW_DRIVER = f"{ATTRIBUTE}.driverVersion.compareTo(semver('580.0.0')) >= 0"
WEEK = timedelta(days=7)


def world_of(*names, **more):
    return DraWorld(*(group(name, GROUPS[name]) for name in names or GROUPS), **more)


def message(plan, name):
    return next(report.why.message for report in plan.pods if report.name == f"ml/{name}")


@pytest.mark.parametrize(
    ("requests", "launches"),
    [
        ([request()], {"t4": 1}),
        ([request(at_least("40Gi"))], {"l40s": 1}),
        ([request(count=2)], {"four": 1}),
        ([request(), request()], {"four": 1}),
        ([request(count=None)], {"t4": 1}),
        ([[request(at_least("70Gi")), request(at_least("40Gi"))]], {"l40s": 1}),
        ([request(adminAccess=True)], {"t4": 1}),
    ],
)
def test_a_claim_gets_the_cheapest_node_that_serves_it(requests, launches):
    assert world_of().submit(claiming("a-0", *requests)).plan().launches == launches


def test_claims_of_several_shapes_share_nodes():
    world = world_of().submit(claiming("a-0", request(count=3)), claiming("b-0", request(at_least("8Gi"))))

    assert world.plan().launches == {"four": 1}


def test_a_claim_for_all_takes_its_whole_node():
    world = world_of("four").submit(claiming("a-0", request(count=None)), claiming("b-0"), claiming("b-1"))

    assert world.plan().launches == {"four": 2}


def test_claims_and_plain_requests_draw_on_the_same_devices_where_a_class_serves_both():
    world = world_of("four", gpu_class=device_class(extendedResourceName="nvidia.com/gpu"))
    world.submit(claiming("a-0", request(count=2)), pod("b-0", 2))
    assert world.plan().launches == {"four": 1}

    assert world.submit(pod("c-0")).plan().launches == {"four": 2}


def test_a_class_can_be_requested_as_a_resource():
    world = world_of().submit(pod("a-0", 0, wants={f"deviceclass.resource.kubernetes.io/{DRIVER}": "2"}))

    assert world.plan().launches == {"four": 1}


def test_allocated_devices_are_taken_even_by_an_expendable_pod():
    world = world_of("four")
    node = world.publish("four", 4)
    world.submit(claiming("a-0", request(count=3), on=node, holds=["gpu-0", "gpu-1", "gpu-2"], priority=-100))

    assert verdicts(world.submit(claiming("b-0"), claiming("b-1")).plan()) == {"fits": 1, "launch": 1}


def test_devices_that_must_share_an_attribute_are_found_by_backtracking():
    world = world_of("four")
    world.groups["four"]["MaxSize"] = 1
    world.publish("four", [device(f"gpu-{n}", root=root) for n, root in enumerate("abbc")])
    world.submit(*(claiming(f"a-{n}", request(count=2), match=[f"{DRIVER}/root"]) for n in range(2)))

    assert verdicts(world.plan()) == {"fits": 1, "blocked": 1}


@pytest.mark.parametrize("cpu", ["1", "2", "500m"])
def test_a_starting_node_still_holds_the_claims_of_mixed_profiles_that_it_was_launched_for(cpu):
    world = DraWorld(group("a100", "p4de.24xlarge", tags={f"{TAG}label/{MIG}": "all-balanced"}))
    world.submit(daemon_set("nvidia-mig-manager"), device_class("mig", f"device.driver == '{DRIVER}'"))
    small, large = (request(f"{ATTRIBUTE}.profile == '{name}'", of="mig") for name in ("1g.10gb", "3g.40gb"))
    for name, count, wanted in ("a", 16, small), ("b", 8, large), ("c", 8, request(of="mig")):
        world.submit(*(claiming(f"{name}-{n}", wanted, cpu=cpu) for n in range(count)))
    first = world.plan()
    world.launch("a100")
    world.state = State(**first.memory)

    assert (first.launches, world.plan().launches) == ({"a100": 1}, {})


def test_pods_that_share_a_claim_get_one_node_that_holds_them_all():
    world = world_of("t4", "four").submit(claim("one"), [sharing(f"a-{n}", "one", cpu="2") for n in range(3)])

    plan = world.plan()

    assert (plan.launches, verdicts(plan)) == ({"four": 1}, {"launch": 3})


@pytest.mark.parametrize(
    "other", [{"cpu": "3"}, {"nodeSelector": {"node.kubernetes.io/instance-type": GROUPS["four"]}}], ids=str
)
def test_pods_of_different_shapes_that_share_a_claim_get_one_node_that_suits_them_all(other):
    world = world_of().submit(claim("one"), sharing("a-0", "one", cpu="2"), sharing("b-0", "one", **other))
    plan = world.plan()
    assert (plan.launches, verdicts(plan)) == ({"four": 1}, {"launch": 2})

    world.launch("t4"), world.launch("four")
    assert (world.plan().launches, verdicts(world.plan())) == ({}, {"wait": 2})


def test_a_shared_claim_does_not_go_where_only_some_of_its_pods_have_room():
    world = world_of("four").submit([claim(name) for name in "abc"])
    plan = world.submit([sharing(f"{name}-{n}", name, cpu="9") for name in "abc" for n in (0, 1)]).plan()

    assert (plan.launches, verdicts(plan)) == ({"four": 2}, {"launch": 6})


def test_no_new_node_helps_a_pod_whose_shared_claim_is_allocated():
    world = world_of()
    node = world.publish("t4")
    world.submit(claim("one", on=node, holds=["gpu-0"]), sharing("a-0", "one", on=node))
    world.submit(sharing("b-0", "one"), sharing("c-0", "one", cpu="3"))

    plan = world.plan()

    assert (plan.launches, plan.verdict("ml/b-0"), plan.verdict("ml/c-0")) == ({}, "fits", "blocked")
    assert f"the ResourceClaim ml/one, which is allocated to metadata.name={node}" in message(plan, "c-0")


def test_a_pod_whose_claim_is_not_made_yet_is_planned_by_its_template():
    waiting = pod("a-0", 0, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "big"}])
    world = world_of().submit(waiting)
    assert "its ResourceClaimTemplate ml/big does not exist" in message(world.plan(), "a-0")

    assert world.submit(claim_template("big", claim_spec(request(at_least("40Gi"))))).plan().launches == {"l40s": 1}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([sharing("a-0", "gone")], "its ResourceClaim ml/gone does not exist"),
        (claiming("a-0", request(of="other")), "names the DeviceClass other, which does not exist"),
        (claiming("a-0", request(count=33)), "more than the 32 devices"),
        (claiming("a-0", request(capacity={"requests": {"memory": "1Gi"}})), "which is not modelled"),
        (claiming("a-0", request(count=8)), "group four has 4 free devices for request r0"),
        (claiming("a-0", request(at_least("70Gi"))), f"fails the selector `{at_least('70Gi')}` (memory is 15Gi)"),
        (claiming("a-0", request(f"{ATTRIBUTE}.nothing == 1")), "on which a selector of request r0 fails"),
    ],
)
def test_a_claim_that_cannot_be_served_blocks_only_its_pod_and_says_why(objects, cause):
    plan = world_of().submit(objects, claiming("b-0")).plan()

    assert (plan.launches, plan.verdict("ml/a-0")) == ({"t4": 1}, "blocked")
    assert cause in message(plan, "a-0")


def test_a_selector_that_fails_on_one_nodes_device_stops_the_pod_everywhere():
    world = world_of()
    node = world.publish("t4")
    big = f"{ATTRIBUTE}.productName == 'NVIDIA L40S' || {ATTRIBUTE}.nothing == 1"

    plan = world.submit(claiming("a-0", request(big))).plan()

    assert plan.launches == {}
    assert f"places it nowhere while {node} has a device, gpu-0," in message(plan, "a-0")


@pytest.mark.parametrize("annotations", [{}, {"gpuscaler/gang": "a", "gpuscaler/gang-size": "3"}], ids=["lone", "gang"])
@pytest.mark.parametrize(("version", "launches"), [("580.95.5", {"t4": 2}), ("570.1.0", {})])
def test_one_node_is_launched_to_learn_what_a_selector_asks(annotations, version, launches):
    def world():
        pods = (claiming(f"a-{n}", request(NEW_DRIVER), annotations=annotations, owner="Job") for n in range(3))
        return world_of("t4").submit(*pods)

    assert world().plan().launches == {"t4": 1}
    (starting := world()).launch("t4")
    assert (starting.plan().launches, verdicts(starting.plan())) == ({}, {"wait": 3})
    (learned := world()).publish("t4", [device("gpu-0", versions={"driverVersion": version})], age=minutes(3))
    assert learned.plan().launches == launches


@pytest.mark.parametrize("unsure", ["a", "z"])
def test_claims_that_rest_on_the_unknown_take_no_starting_node_from_pods_that_it_is_sure_to_serve(unsure):
    world = world_of("t4")
    for n in range(3):
        world.submit(claiming(f"{unsure}-{n}", request(NEW_DRIVER)), claiming(f"m-{n}")).launch("t4")

    assert (world.plan().launches, verdicts(world.plan())) == ({}, {"wait": 6})


def test_a_made_up_value_is_not_quoted():
    world = world_of("t4")
    world.publish("t4")

    plan = world.submit(claiming("a-0", request(f"{ATTRIBUTE}.uuid == 'GPU-1'"))).plan()

    assert "(a new node has another uuid)" in message(plan, "a-0")


def test_a_gang_with_claims_gets_all_of_its_nodes_in_one_group():
    marks = {"annotations": {"gpuscaler/gang": "a", "gpuscaler/gang-size": "3"}, "owner": "Job"}
    world = world_of().submit(*(claiming(f"a-{n}", request(count=2), **marks) for n in range(3)))

    assert world.plan().launches == {"four": 2}


def test_a_replica_with_a_claim_is_consolidated_to_a_node_that_serves_it():
    def plan(*selectors, spare=False):
        world = world_of(consolidate="replicas")
        node = world.publish("four", 4, WEEK)
        world.submit(claiming("a-0", request(*selectors), on=node, holds=["gpu-0"], age=WEEK))
        world.publish("t4", 1, minutes(3)) if spare else None
        return world.plan()

    assert plan().launches == {"t4": 1}
    assert list(steps(plan(spare=True)).values()) == ["taint"]
    assert plan(f"{ATTRIBUTE}.productName != 'Tesla T4'").launches == {"l40s": 1}


def test_pods_that_share_a_claim_are_not_consolidated():
    world = world_of(consolidate="replicas")
    node = world.publish("four", 4, WEEK)
    world.submit(claim("one", on=node, holds=["gpu-0"]), [sharing(f"a-{n}", "one", on=node, age=WEEK) for n in (0, 1)])

    assert world.plan().launches == {}
