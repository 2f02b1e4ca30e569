"""Constraints that depend on other pods, or on volumes."""

import pytest

from gpuscaler.model.plan import Verdict
from tests.addons import daemon_set, helm, shared
from tests.builders import ZONE, World, container, group, pod, pods

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PORT = [container(cpu="100m", **{"nvidia.com/gpu": "1"}) | {"ports": [{"hostPort": 8000}]}]


def term(kind, app, key=HOST):
    return {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}}


def spread(app):
    return [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]


def sliced(*groups):
    return World(*groups or [group("t4")]).submit(helm({"a": shared(4)}))


def two_zones():
    return World(group("a"), group("b", "g6.xlarge", zones=["us-east-1b"]))


def is_stable(world):
    """Whether a second plan, with no stored hint, buys nothing more."""
    for name, count in world.plan().launches.items():
        world.groups[name]["DesiredCapacity"] += count
    return world.plan().launches == {}


@pytest.mark.parametrize(
    "apart", [{"affinity": term("podAntiAffinity", "serve")}, {"containers": PORT}], ids=["anti-affinity", "port"]
)
def test_replicas_that_cannot_share_a_node_get_one_each_and_others_fill_the_rest(apart):
    world = sliced().submit(pods("serve", 3, **apart), pods("other", 6))

    assert world.plan().launches == {"t4": 3}
    assert is_stable(world)


def test_a_running_pods_anti_affinity_keeps_others_away():
    world = sliced()
    world.submit(
        pod("fussy", on=world.join("t4", gpus=4), affinity=term("podAntiAffinity", "asr")), pod("asr"), pod("ok")
    )

    plan = world.plan()

    assert (plan.verdict("asr"), plan.verdict("ok")) == (Verdict.LAUNCH, Verdict.FITS)


def test_a_pod_follows_the_pod_that_it_must_be_near():
    world = two_zones()
    world.submit(pod("cache", on=world.join("b")), pod("asr", affinity=term("podAffinity", "cache", ZONE)))

    assert world.plan().launches == {"b": 1}


def test_pods_that_must_share_a_node_get_one_that_holds_them_all():
    world = World(group("small"), group("big", "g4dn.12xlarge")).submit(
        pods("ring", 3, affinity=term("podAffinity", "ring"))
    )

    assert world.plan().launches == {"big": 1}


def test_a_spread_over_zones_buys_in_each():
    world = two_zones()
    world.submit(
        [pod(f"serve-{name}", on=world.join(name)) for name in "ab"],
        pods("serve", 4, topologySpreadConstraints=spread("serve")),
    )

    assert world.plan().launches == {"a": 2, "b": 2}
    assert is_stable(world)


def test_a_daemons_host_port_is_taken_on_a_new_node():
    world = World(group("t4")).submit(daemon_set("exporter", containers=[{"ports": [{"hostPort": 8000}]}]))

    assert world.submit(pod("asr", containers=PORT)).plan().pod("asr").why.reason == "HostPortTaken"


def test_a_sidecar_adds_to_the_main_container():
    sidecar = container(cpu="1500m") | {"restartPolicy": "Always"}
    world = World(group("t4"), group("2x", "g4dn.2xlarge")).submit(pod("asr", cpu="3", initContainers=[sidecar]))

    assert world.plan().launches == {"2x": 1}


def claim(**spec):
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models", "namespace": "ml", "uid": "1"},
        "spec": spec,
    }


IN_B = [{"key": "topology.ebs.csi.aws.com/zone", "operator": "In", "values": ["us-east-1b"]}]
VOLUME = {
    "kind": "PersistentVolume",
    "metadata": {"name": "pv"},
    "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": IN_B}]}}},
}
CLASS = {"kind": "StorageClass", "metadata": {"name": "gp3"}, "allowedTopologies": [{"matchLabelExpressions": IN_B}]}
NOTEBOOK = pod("notebook", volumes=[{"name": "m", "persistentVolumeClaim": {"claimName": "models"}}])


@pytest.mark.parametrize(
    ("storage", "launches", "reason"),
    [
        ([claim(volumeName="pv"), VOLUME], {"b": 1}, "CheapestFit"),
        (
            [claim(storageClassName="gp3"), CLASS | {"volumeBindingMode": "WaitForFirstConsumer"}],
            {"b": 1},
            "CheapestFit",
        ),
        ([claim(storageClassName="gp3"), CLASS], {}, "VolumeUnbound"),
        ([], {}, "VolumeMissing"),
    ],
)
def test_a_volume_decides_the_zone(storage, launches, reason):
    plan = two_zones().submit(storage, NOTEBOOK).plan()

    assert (plan.launches, plan.pod("notebook").why.reason) == (launches, reason)


def test_a_pod_with_a_volume_is_not_sent_to_a_group_of_several_zones():
    world = World(group("any", zones=["us-east-1a", "us-east-1b"])).submit(claim(volumeName="pv"), VOLUME, NOTEBOOK)

    assert world.plan().pod("notebook").why.reason == "MayLandElsewhere"


def test_a_resource_claim_is_not_taken_for_a_cpu_pod():
    report = World(group("t4")).submit(pod("dra", gpus=0, resourceClaims=[{"name": "gpu"}])).plan().pod("dra")

    assert (report.verdict, report.why.reason) == (Verdict.BLOCKED, "ResourceClaim")


def test_a_resource_that_comes_after_boot_is_named_with_its_tag():
    plan = World(group("t4")).submit(pod("asr", wants={"vpc.amazonaws.com/pod-eni": "1"})).plan()

    assert "node-template/resources/vpc.amazonaws.com/pod-eni" in plan.pod("asr").why.text


def test_a_zone_that_the_plan_itself_opens_counts_in_the_spread():
    world = two_zones().submit(
        pods("serve", 4, topologySpreadConstraints=spread("serve")), pod("z", nodeSelector={ZONE: "us-east-1b"})
    )

    assert world.plan().launches == {"a": 2, "b": 3}
    assert is_stable(world)


def test_a_group_of_several_zones_is_expected_to_balance_them():
    world = World(group("any", zones=["us-east-1a", "us-east-1b", "us-east-1c"]))
    world.submit(pod("serve-old", on=world.join("any")), pods("serve", 2, topologySpreadConstraints=spread("serve")))

    assert world.plan().launches == {"any": 2}
    assert is_stable(world)


def test_pods_that_spread_over_hosts_get_no_node_that_they_cannot_fill():
    over_hosts = [spread("serve")[0] | {"topologyKey": HOST}]
    world = World(group("4x", "g4dn.4xlarge"), group("12x", "g4dn.12xlarge"))

    assert world.submit(pods("serve", 8, cpu="10", topologySpreadConstraints=over_hosts)).plan().launches == {"4x": 8}


@pytest.mark.parametrize(("kind", "launches"), [("podAffinity", {"t4": 1}), ("podAntiAffinity", {})])
def test_a_new_node_will_have_its_daemons(kind, launches):
    cache = daemon_set("cache", "ml")
    cache["spec"]["template"]["metadata"] = {"labels": {"app": "cache"}}

    assert World(group("t4")).submit(cache, pod("asr", affinity=term(kind, "cache"))).plan().launches == launches
