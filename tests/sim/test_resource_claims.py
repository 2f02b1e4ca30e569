"""The models make, allocate and free ResourceClaims, with gpuscaler standing still."""

from gpuscaler.sim.convert.dra import objects_at_start
from gpuscaler.sim.convert.objects import node_object, pod_object
from tests.builders import NOW, World, pod, submit
from tests.dra import DraWorld, claim, claim_spec, claim_template, device_class, request, sharing

KINDS = ("resourceslices", "deviceclasses", "resourceclaims", "resourceclaimtemplates")


def from_template(name):
    return pod(name, 0, cpu="100m", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])


def held(sim):
    allocations = (item["status"].get("allocation") for item in sim.api.all("resourceclaims"))
    return [[result["device"] for result in each["devices"]["results"]] if each else [] for each in allocations]


def two_gpus(**more):
    world = DraWorld(**more)
    world.publish("t4", 2)
    return world


def test_each_pod_gets_a_claim_and_a_device_of_its_own_and_the_next_gets_one_that_is_freed():
    with two_gpus().submit(claim_template("gpu"), *map(from_template, "abc")).simulated() as sim:
        sim.settle()
        assert (sim.running(), held(sim)) == (["ml/a", "ml/b"], [["gpu-0"], ["gpu-1"], []])

        sim.finish("ml/a")
        sim.settle()
        assert (sim.running(), held(sim)) == (["ml/b", "ml/c"], [["gpu-1"], ["gpu-0"]])


def test_a_shared_claim_is_allocated_once_and_freed_with_its_last_pod():
    with two_gpus().submit(claim("both"), sharing("a", "both"), sharing("b", "both")).simulated() as sim:
        seen = []
        for name in "ab":
            sim.settle()
            seen.append((len(sim.running()), held(sim)))
            sim.finish(f"ml/{name}")
        sim.settle()

        assert (seen, held(sim)) == ([(2, [["gpu-0"]]), (1, [["gpu-0"]])], [[]])


def test_an_extended_resource_is_served_through_a_claim():
    with two_gpus(gpu_class=device_class(extendedResourceName="nvidia.com/gpu")).simulated() as sim:
        for name in "abc":
            submit(sim, pod(name))
            sim.settle()

        assert (sim.running(), held(sim)) == (["ml/a", "ml/b"], [["gpu-0"], ["gpu-1"]])


def test_what_a_scenario_is_given_of_running_claims_reads_back_the_same():
    spec = claim_spec([request("true", count=3), request(count=None)], match=["gpu.nvidia.com/type"])
    world = two_gpus().submit(claim_template("gpu", spec), from_template("a"))
    with world.simulated() as sim:
        sim.settle()
        world.objects = [item for kind in ("nodes", "pods", *KINDS) for item in sim.api.all(kind)]
    was = world.saved().snapshot(world.settings, NOW).cluster

    written = World().submit(objects_at_start(was), node_object(was.nodes[0], "a"), pod_object(was.pods[0], True))
    now = written.saved().snapshot(world.settings, NOW).cluster

    assert was.nodes[0].devices.taken == (0, 1)
    assert (now.nodes[0].devices, now.pods[0].claim_sources) == (was.nodes[0].devices, was.pods[0].claim_sources)
    assert (now.resource_claims, now.claim_templates) == (was.resource_claims, was.claim_templates)
