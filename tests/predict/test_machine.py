"""CPU, memory, pods and disk, held against real nodes."""

import pytest

from gpuscaler.model.resources import parse_quantity
from tests.addons import PRESENT, daemon_set, helm, node_group, node_template_of, nodeadm, operator
from tests.builders import TAG, World, group, pod

MIB = 2**20
BOOTSTRAP = "#!/bin/bash\n/etc/eks/bootstrap.sh prod"
EFA = {"NetworkInterfaces": [{"InterfaceType": "efa"}] * 4}

# What real nodes showed: the type, its user data, volume and template, whether EKS managed it, and its allocatable.
OBSERVED = [
    ("g4dn.xlarge", nodeadm(), 20, {}, True, ("3920m", "15474676Ki", "18181869946", "29")),
    ("p4d.24xlarge", nodeadm(), 300, {}, False, ("95690m", "1167634920Ki", "288764809146", "737")),
    ("g5.2xlarge", BOOTSTRAP, 100, {}, False, ("7910m", "31482280Ki", "95551679124", "58")),
    ("p4d.24xlarge", BOOTSTRAP, 20, {}, True, ("95690m", "1167644256Ki", "18242267924", "250")),
    ("p4de.24xlarge", BOOTSTRAP, 900, EFA, True, ("95690m", "1146004920Ki", "868645791124", "250")),
]


@pytest.mark.parametrize(
    ("kind", "user_data", "disk", "template", "managed", "real"), OBSERVED, ids=range(len(OBSERVED))
)
def test_the_formula_is_never_above_a_real_node_and_within_3_percent(kind, user_data, disk, template, managed, real):
    reply, tags = node_group("gpu")
    world = World(group("gpu", kind, user_data=user_data, disk=disk, template=template, tags=tags if managed else {}))
    world.replies += [reply] * managed

    predicted = node_template_of(world).allocatable

    for name, seen in zip(("cpu", "memory", "ephemeral-storage", "pods"), real, strict=True):
        assert 0.97 * parse_quantity(name, seen) <= predicted[name] <= parse_quantity(name, seen), name


def allocatable(user_data, kind="g5.xlarge", **more):
    return node_template_of(World(group("gpu", kind, user_data=user_data, **more))).allocatable


def test_amazon_linux_reserves_for_its_own_pod_count_and_bottlerocket_for_the_configured_one():
    usual = allocatable(nodeadm())
    amazon, rocket = allocatable(nodeadm(config={"maxPods": 20})), allocatable("[settings.kubernetes]\nmax-pods = 20")

    assert amazon["pods"] == rocket["pods"] == 20
    assert amazon["memory"] == usual["memory"]
    assert rocket["memory"] == usual["memory"] + 11 * (58 - 20) * MIB


def test_custom_reservations_and_huge_pages_are_taken_off():
    config = {"systemReserved": {"cpu": "500m"}, "evictionHard": {"memory.available": "600Mi"}}
    custom = allocatable(
        nodeadm(flags=["--kube-reserved=memory=1893Mi"], config=config), tags={TAG + "resources/hugepages-2Mi": "1Gi"}
    )

    assert custom["cpu"] == 3420
    assert custom["memory"] == allocatable(nodeadm())["memory"] - (1000 + 500 + 1024) * MIB


def test_pods_files_go_on_bottlerockets_second_volume_or_on_local_disks():
    volumes = [
        {"DeviceName": name, "Ebs": {"VolumeSize": size}} for name, size in (("/dev/xvda", 4), ("/dev/xvdb", 100))
    ]
    rocket = allocatable("[settings.kubernetes]", template={"BlockDeviceMappings": volumes})
    raid = allocatable(BOOTSTRAP + " --local-disks raid0", disk=20)

    assert 85 < rocket["ephemeral-storage"] / 2**30 < 90
    assert 210 < raid["ephemeral-storage"] / 10**9 < 225


def test_a_pod_that_needs_more_disk_is_told_a_volume_that_would_do():
    def plan(disk):
        return (
            World(group("t4", user_data=nodeadm(), disk=disk))
            .submit(pod("train", wants={"ephemeral-storage": "48Gi"}))
            .plan()
        )

    assert "43.9Gi of ephemeral-storage" in plan(50).pod("train").why.text
    assert "A volume of 55 GiB would fit" in plan(50).pod("train").why.text
    assert plan(55).launches == {"t4": 1}


def test_a_mixed_group_promises_only_what_all_its_types_have():
    world = World(group("mix", ["g5.2xlarge", "g4dn.xlarge"]), group("big", "g4dn.8xlarge"))
    world.submit(helm(), pod("asr", memory="20Gi"))

    assert world.plan().launches == {"big": 1}
    assert "nvidia.com/gpu.product" not in node_template_of(world, "mix").labels


@pytest.mark.parametrize(("version", "cpu"), [("$Default", 3920), ("$Latest", 15890), ("2", 7910)])
def test_the_version_of_the_template_that_the_group_names_is_used(version, cpu):
    world = World(group("t4"))
    world.groups["t4"]["LaunchTemplate"]["Version"] = version
    for number, kind in ((3, "g4dn.4xlarge"), (2, "g4dn.2xlarge")):
        world.templates.append(group("t4", kind)[1] | {"VersionNumber": number, "DefaultVersion": False})

    assert node_template_of(world).allocatable["cpu"] == cpu


def test_daemon_sets_that_will_run_take_their_share_and_others_do_not():
    world = World(*(group(size, f"g4dn.{size}") for size in ("xlarge", "2xlarge", "4xlarge")))
    world.submit(operator(), pod("asr", cpu="3500m"))
    world.submit(daemon_set("metrics", requests={"cpu": "1"}, nodeSelector={PRESENT: "true"}))
    world.submit(daemon_set("elsewhere", requests={"cpu": "4"}, nodeSelector={"pool": "cpu"}))

    assert world.plan().launches == {"2xlarge": 1}


def test_a_daemons_live_requests_beat_its_templates():
    world = World(group("t4")).submit(daemon_set("logs", "ml", requests={"cpu": "100m"}))
    world.submit(pod("logs-x", gpus=0, cpu="700m", on="another-node", owner="DaemonSet"))

    assert node_template_of(world).daemons["cpu"] == 700
