"""DRA's objects become each node's devices and each pod's claims, and a bad one costs only itself."""

from pathlib import Path

import pytest

from gpuscaler.decide.pipeline import decide
from gpuscaler.kube.dra import POD_CLAIM_NAME
from gpuscaler.kube.limits import Limit
from gpuscaler.model.dra import ClaimSource, DeviceRequest, MatchAttribute
from gpuscaler.model.settings import Settings
from gpuscaler.offline.dump import ClusterDump
from tests.builders import NOW, World, group, node, pod
from tests.dra import (
    DRIVER,
    DraWorld,
    claim,
    claim_spec,
    claim_template,
    claiming,
    device,
    device_class,
    request,
    resource_slice,
)
from tests.recordings import recorded

MANIFEST = Path(__file__).parents[2] / "events/claims-from-zero/deployment.yaml"
FROM_TEMPLATE = [{"name": "gpu", "resourceClaimTemplateName": "one"}]


def read(*objects):
    world = World(group("t4")).submit(node("a", gpus=0), node("b", gpus=1), *objects)
    return world.saved().snapshot(Settings(), NOW).cluster


def devices(*objects):
    return read(*objects).nodes[0].devices


def owned(made, owner, annotations):
    references = [{"kind": "Pod", "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]
    return made | {"metadata": made["metadata"] | {"ownerReferences": references, "annotations": annotations}}


def test_attributes_keep_their_types_and_take_the_drivers_domain():
    given = device("gpu-0", index=0, ecc=False, **{"resource.kubernetes.io/pcieRoot": "pci0"})

    (found,) = devices(resource_slice("a", [given])).devices

    assert found.attributes[f"{DRIVER}/index"] == 0
    assert found.attributes[f"{DRIVER}/ecc"] is False
    assert found.attributes["resource.kubernetes.io/pcieRoot"] == "pci0"
    assert (found.versions, found.capacity) == ({f"{DRIVER}/driverVersion": "580.95.5"}, {f"{DRIVER}/memory": "15Gi"})


def test_only_the_highest_generation_counts_and_it_may_be_incomplete():
    found = devices(resource_slice("a", 4), resource_slice("a", 1, generation=2, slices=2))

    assert (len(found.devices), found.is_incomplete) == (1, True)


def test_a_claim_takes_its_devices_unless_it_has_admin_access():
    admin = claim("dcgm", on="a", holds=["gpu-0"])
    admin["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True

    cluster = read(resource_slice("a", 3), resource_slice("b", 3), admin, claim("asr", on="a", holds=["gpu-2"]))

    assert [each.devices.taken for each in cluster.nodes] == [(2,), ()]


def test_the_newest_class_serves_an_extended_resource_where_it_is_not_advertised():
    classes = [device_class(name, f"'{name}' != ''", extendedResourceName="nvidia.com/gpu") for name in "xyz"]
    for each, day in zip(classes, (1, 2, 2), strict=True):
        each["metadata"]["creationTimestamp"] = f"2026-01-0{day}T00:00:00Z"

    cluster = read(resource_slice("a", 1), resource_slice("b", 1), classes)

    assert [each.devices.served for each in cluster.nodes] == [{"nvidia.com/gpu": ("'y' != ''",)}, {}]


def test_a_slice_of_no_one_node_is_remote():
    shared = resource_slice("", 1, name="rack")
    shared["spec"] |= {"allNodes": True, "pool": {"name": "rack", "generation": 1, "resourceSliceCount": 1}}

    cluster = read(shared)

    assert (len(cluster.remote_devices), cluster.nodes[0].devices) == (1, None)


def test_alternatives_and_constraints_are_read():
    spec = claim_spec([request("true", count=2), request(count=None)], match=["a/b"])

    (found,) = read(claim_template("one", spec)).claim_templates

    first, second = DeviceRequest("r0/a0", DRIVER, ("true",), 2), DeviceRequest("r0/a1", DRIVER, count=None)
    assert (found.spec.requests, found.spec.constraints) == (((first, second),), (MatchAttribute("a/b"),))


def test_v1beta1_reads_as_v1_does():
    old_slice, old_claim = resource_slice("a", 1), claim("asr", {"devices": {"requests": [request(name="r0")]}})
    old_slice["spec"]["devices"] = [{"name": each.pop("name"), "basic": each} for each in old_slice["spec"]["devices"]]

    assert read(old_slice, old_claim) == read(resource_slice("a", 1), claim("asr"))


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (claim_spec(request(capacity={"requests": {"memory": "1Gi"}})), "capacity"),
        (claim_spec([request(), request(tolerations=[{"key": "a"}])]), "tolerations"),
        (claim_spec(request(allocationMode="Some")), "allocationMode"),
        (claim_spec(request(selectors=[{"rego": {}}])), "selector"),
        ({"devices": {"constraints": [{"distinctAttribute": "a/b"}]}}, "distinctAttribute"),
    ],
)
def test_what_a_claim_uses_beyond_the_model_is_named(spec, named):
    assert named in read(claim("asr", spec)).resource_claims[0].spec.unsupported


@pytest.mark.parametrize(
    ("more", "unsupported"),
    [
        ({"consumesCounters": [{"counterSet": "a"}]}, "consumesCounters"),
        ({"allowMultipleAllocations": True}, "allowMultipleAllocations"),
        ({"bindingConditions": ["Attached"]}, "bindingConditions"),
        ({"taints": [{"key": "a", "effect": "NoExecute"}]}, "taints"),
        ({"taints": [{"key": "a", "effect": "None"}], "allowMultipleAllocations": False}, ""),
    ],
)
def test_what_a_device_uses_beyond_the_model_is_named(more, unsupported):
    assert devices(resource_slice("a", [device("gpu-0") | more])).devices[0].unsupported == unsupported


@pytest.mark.parametrize(
    ("statuses", "sources"),
    [
        ([], (ClaimSource("", "one"),)),
        ([{"name": "gpu", "resourceClaimName": "made"}], (ClaimSource("made", "one"),)),
        ([{"name": "gpu"}], ()),
    ],
)
def test_a_pods_status_names_its_claim_or_says_that_it_needs_none(statuses, sources):
    waiting = pod("asr", 0, resourceClaims=FROM_TEMPLATE, status={"resourceClaimStatuses": statuses})

    assert read(waiting).pods[0].claim_sources == sources


def test_a_claim_that_was_made_after_its_pod_was_listed_is_the_pods():
    waiting = pod("asr", 0, resourceClaims=FROM_TEMPLATE)
    made = owned(claim("made", on="a", holds=["gpu-0"]), waiting, {POD_CLAIM_NAME: "gpu"})

    assert read(waiting, made).pods[0].claim_sources == (ClaimSource("made", "one"),)


@pytest.mark.parametrize(("on", "taken"), [(None, ()), ("a", (0,))])
def test_the_device_for_an_extended_resource_is_not_counted_beside_its_waiting_pod(on, taken):
    asr = pod("asr", on=on)
    made = owned(
        claim("made", on="a", holds=["gpu-0"]), asr, {"resource.kubernetes.io/extended-resource-claim": "true"}
    )

    assert devices(resource_slice("a", 1), asr, made).taken == taken


def test_an_unreadable_claim_still_takes_its_devices():
    cluster = read(resource_slice("a", 2), claim("odd", claim_spec(request(count="many")), on="a", holds=["gpu-1"]))

    assert (cluster.nodes[0].devices.taken, [item.name for item in cluster.unreadable]) == ((1,), ["ml/odd"])


def test_an_unreadable_allocation_takes_all_the_devices_of_its_pods_node():
    running, made = claiming("asr", on="a")
    made["status"]["allocation"]["devices"]["results"] = "gpu-0"

    cluster = read(resource_slice("a", 2), resource_slice("b", 2), running, made)

    assert [each.devices.taken for each in cluster.nodes] == [(0, 1), ()]


def test_no_device_is_free_on_a_node_with_an_unreadable_slice():
    cluster = read(resource_slice("a", 1), resource_slice("a", [{}], generation=2), resource_slice("b", 1))

    assert [(each.devices.taken, each.devices.is_incomplete) for each in cluster.nodes] == [((0,), True), ((), False)]


PAST = {
    Limit.RESOURCE_CLAIMS: lambda count: pod("odd", resourceClaims=FROM_TEMPLATE * count),
    Limit.DEVICE_REQUESTS: lambda count: claim("odd", claim_spec(*[request()] * count)),
    Limit.DEVICE_CONSTRAINTS: lambda count: claim_template("odd", claim_spec(match=["a/b"] * count)),
    Limit.DEVICE_SELECTORS: lambda count: claim("odd", claim_spec(request(*["true"] * count))),
    Limit.EXPRESSION: lambda count: device_class("odd", "a" * count),
    Limit.EXPRESSIONS: lambda count: claim("odd", claim_spec(request(*["a" * 8000] * 8, "a" * (count - 64_000)))),
    Limit.DEVICES: lambda count: resource_slice("a", count),
    Limit.ATTRIBUTES: lambda count: resource_slice("a", [device("odd", **{f"a{n}": n for n in range(count - 6)})]),
}


@pytest.mark.parametrize("limit", PAST, ids=lambda limit: limit.name)
def test_an_object_is_read_up_to_a_limit_and_named_past_it(limit):
    at, past = (read(PAST[limit](count)).unreadable for count in (limit.most, limit.most + 1))

    assert (at, [limit.noun in item.cause for item in past]) == ((), [True])


def test_files_without_dras_objects_say_what_to_add_only_if_a_pod_needs_them():
    waiting, made = claiming("asr")

    assert "kubectl get resourceslices,deviceclasses,resourceclaims," in read(waiting).dra_unread
    assert read(waiting, made).dra_unread == read(pod("plain")).dra_unread == ""


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_manifest_is_planned_for_with_the_template_beside_it(is_recorded):
    world = DraWorld(group("t4"), group("l4", "g6.xlarge"))
    saved = ClusterDump([MANIFEST])
    saved.add(recorded(world).document() if is_recorded else world.documents())

    assert decide(saved.snapshot(world.settings, NOW), world.settings).launches == {"l4": 2}


def test_a_manifests_template_is_no_sign_that_the_cluster_lacks_its_class():
    assert "kubectl get" in ClusterDump([MANIFEST]).snapshot(Settings(), NOW).cluster.dra_unread
