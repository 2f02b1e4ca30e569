import pytest

from gpuscaler.kube.state_format import format_state, parse_state
from gpuscaler.model.plan_format import plan_document
from gpuscaler.model.state import State
from tests.builders import GPU, NOW, TAG, World, findings, group, minutes, node_affinity, pod
from tests.dra import (
    ATTRIBUTE,
    DRIVER,
    DraWorld,
    claim_spec,
    claim_template,
    claiming,
    device,
    device_class,
    nvidia_driver,
    request,
    resource_slice,
)

ROOT = "resource.kubernetes.io/pcieRoot"
EFA_TEMPLATE = {"NetworkInterfaces": [{"InterfaceType": "efa", "NetworkCardIndex": n} for n in range(32)]}


def daemon_set(name, **spec):
    template = {"spec": {"containers": [{"name": "main", "image": name}]} | spec}
    metadata = {"name": name, "namespace": "ml"}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": template}}


def template(world):
    return world.plan().groups[0].node_template


def devices(world, driver=DRIVER):
    return [each for each in template(world).devices.devices if each.driver == driver]


def values(found, name):
    return [each.attributes[name if "/" in name else f"{each.driver}/{name}"] for each in found]


def emptied(world):
    """Store what a plan learned, as the state ConfigMap would, and take the nodes away."""
    text = format_state(State(learned=dict(world.plan().memory["learned"])), NOW)
    world.state = parse_state({"data": {"state.json": text}}, NOW)
    world.objects = [each for each in world.objects if each["kind"] not in ("Node", "ResourceSlice")]
    for item in world.groups.values():
        item.update(Instances=[], DesiredCapacity=0)
    return world


@pytest.mark.parametrize(
    ("kind", "count", "product", "architecture", "compute", "memory"),
    [
        ("g4dn.12xlarge", 4, "Tesla T4", "Turing", "7.5.0", "15Gi"),
        ("g6e.xlarge", 1, "NVIDIA L40S", "Ada Lovelace", "8.9.0", "46068Mi"),
        ("p5.48xlarge", 8, "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81152Mi"),
    ],
)
def test_gpus_are_published_and_not_advertised(kind, count, product, architecture, compute, memory):
    world = DraWorld(group("g", kind, tags={f"{TAG}resources/{GPU}": "1"}))

    found = devices(world)

    assert (values(found, "productName"), values(found, "architecture")) == ([product] * count, [architecture] * count)
    assert found[0].versions == {f"{DRIVER}/cudaComputeCapability": compute}
    assert found[0].capacity == {f"{DRIVER}/memory": memory}
    assert {f"{DRIVER}/uuid", f"{DRIVER}/driverVersion", ROOT} <= set(found[0].unknown)
    assert GPU not in template(world).allocatable
    assert template(world).labels["gpuscaler/gpu-sharing"] == "none"
    assert plan_document(world.plan())["groups"][0]["devices"][DRIVER] == count
    assert not findings(world.plan())


def test_the_name_of_a_model_whose_slices_are_not_on_record_is_unknown():
    gpu = devices(DraWorld(group("g", "p5en.48xlarge")))[0]

    assert f"{DRIVER}/productName" in gpu.unknown
    assert gpu.attributes[f"{DRIVER}/architecture"] == "Hopper"


def test_a_driver_for_compute_domains_beside_a_plugin_publishes_no_gpu():
    driver = nvidia_driver()
    driver["spec"]["template"]["spec"]["containers"].pop()
    world = World(group("t4")).submit(
        driver, device_class(extendedResourceName=GPU), daemon_set("nvidia-device-plugin")
    )

    assert values(template(world).devices.devices, "type") == ["channel", "daemon"]
    assert (template(world).allocatable[GPU], template(world).devices.served) == (1, {})


def test_the_operators_driver_runs_by_the_operators_label():
    driver = daemon_set("nvidia-dra-driver-kubelet-plugin", nodeSelector={"nvidia.com/gpu.deploy.dra-driver": "true"})

    assert len(devices(World(group("t4")).submit(driver, device_class()))) == 1


def test_the_charts_driver_runs_by_the_label_of_node_feature_discovery():
    driver = nvidia_driver()
    wanted = node_affinity([("feature.node.kubernetes.io/pci-0302_10de.present", "In", "true")])
    driver["spec"]["template"]["spec"]["affinity"] = wanted
    world = World(group("t4")).submit(driver, device_class(), daemon_set("node-feature-discovery-worker"))

    assert len(devices(world)) == 1


def test_nothing_is_launched_where_the_driver_does_not_tolerate_a_taint():
    world = DraWorld(group("t4", tags={f"{TAG}taint/team": "ml:NoSchedule"}))
    del world.objects[0]["spec"]["template"]["spec"]["tolerations"]

    plan = world.submit(claiming("asr-0", tolerations=[{"operator": "Exists"}])).plan()

    assert plan.launches == {}
    assert "the DRA driver, DaemonSet nvidia/dra-driver" in findings(plan)["PluginCannotRun"]


def test_a_mig_layout_gives_devices_that_know_their_gpu():
    world = DraWorld(group("a100", "p4d.24xlarge", tags={f"{TAG}label/nvidia.com/mig.config": "all-1g.5gb"}))

    found = devices(world.submit(daemon_set("nvidia-mig-manager")))

    assert values(found, "profile") == ["1g.5gb"] * 56
    assert [len(set(values(found, name))) for name in ("uuid", "parentUUID", ROOT)] == [56, 8, 4]
    assert template(world).labels["gpuscaler/gpu-memory"] == "4864"


def test_each_gpu_of_a_p5_shares_its_root_with_four_efas():
    world = DraWorld(group("h100", "p5.48xlarge", template=EFA_TEMPLATE)).submit(daemon_set("aws-dranet"))

    assert values(devices(world, "dra.net"), ROOT) == [root for root in values(devices(world), ROOT) for _ in range(4)]


def test_neuron_devices_come_in_connected_groups():
    world = World(group("trn", "trn1.32xlarge")).submit(device_class(), daemon_set("neuron-dra-driver-kubelet-plugin"))

    found = devices(world, "neuron.aws.com")

    assert values(found, "deviceId") == list(range(16))
    assert len(set(values(found, "resource.aws.com/devicegroup4_id"))) == 4
    assert "aws.amazon.com/neuron" not in template(world).allocatable


@pytest.mark.parametrize(
    ("served", "launches", "tag"), [({"extendedResourceName": GPU}, {"t4": 1}, "1"), ({}, {}, "0")]
)
def test_a_plain_request_needs_a_class_that_serves_it(served, launches, tag):
    plan = DraWorld(gpu_class=device_class(**served)).submit(pod("asr-0")).plan()

    (tags,) = (action.set for action in plan.actions if action.kind == "tag")
    assert (plan.launches, tags[f"{TAG}resources/{GPU}"]) == (launches, tag)
    assert f"{TAG}label/k8s.amazonaws.com/accelerator" not in tags
    assert ("extendedResourceName: nvidia.com/gpu" in plan.pods[0].why.message) == (not served)


@pytest.mark.parametrize(("admin", "free"), [(False, 3), (True, 4)])
def test_a_daemon_sets_claim_takes_a_device_unless_it_is_for_admin_access(admin, free):
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    world.submit(daemon_set("probe", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "probe"}]))
    world.submit(claim_template("probe", claim_spec(request(adminAccess=admin))))

    assert len(template(world).devices.taken) == 4 - free


def test_a_healthy_node_leaves_nothing_unknown_and_none_of_its_identity():
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    gpus = [device(f"gpu-{n}", uuid=f"GPU-{n}", **{ROOT: f"pci0000:{n // 2}"}) for n in range(4)]
    node = world.publish("t4", gpus)
    world.submit(resource_slice(node, [device("nic", serial=7, speed=100)], "nic.example.com"))

    found = devices(emptied(world))

    assert not any(each.unknown for each in template(world).devices.devices)
    assert found[0].versions == {f"{DRIVER}/driverVersion": "580.95.5"}
    assert values(found, ROOT) == ["pci0000:0", "pci0000:0", "pci0000:1", "pci0000:1"]
    assert len(set(values(found, "uuid")) - {f"GPU-{n}" for n in range(4)}) == 4
    nic = devices(world, "nic.example.com")
    assert values(nic, "speed") == [100]
    assert values(nic, "serial") != [7]


def test_a_value_that_differs_between_nodes_is_not_expected_of_the_next():
    world = DraWorld()
    for rack in ("a", "b"):
        world.publish("t4", [device("gpu-0", rack=rack)])

    assert values(devices(world), "rack")[0] not in ("a", "b")


def test_a_working_node_that_lacks_a_gpu_lowers_nothing():
    world = DraWorld(group("t4", "g4dn.12xlarge"))
    node = world.publish("t4", 3)
    world.submit(
        claiming("asr-0", on=node, holds=["gpu-0"], status={"conditions": [{"type": "Ready", "status": "True"}]})
    )

    assert world.plan().nodes[0].state == "ready"
    assert len(devices(world)) == 4


def test_fewer_devices_of_another_driver_lower_nothing():
    world = DraWorld()
    world.submit(resource_slice(world.publish("t4"), 2, "nic.example.com"))
    emptied(world).submit(resource_slice(world.publish("t4"), 1, "nic.example.com"))

    assert len(devices(world, "nic.example.com")) == 2


def test_what_was_learned_goes_with_the_revision():
    world = DraWorld()
    world.publish("t4")
    learned = emptied(world).state.learned["t4"]
    world.state = State(learned={"t4": learned.but(revision="earlier")})

    assert devices(world)[0].unknown


def test_the_driver_version_of_one_type_holds_for_the_groups_others():
    world = DraWorld(group("t4", ["g4dn.12xlarge", "g4dn.xlarge"]))
    world.publish("t4", 4)

    (gpu,) = devices(emptied(world))

    assert (gpu.unknown, gpu.versions[f"{DRIVER}/driverVersion"]) == ((), "580.95.5")


def test_pods_that_select_on_the_driver_get_one_node_and_then_the_rest():
    world = DraWorld()
    recent = request(f"{ATTRIBUTE}.driverVersion.major() >= 580")
    world.submit(*(claiming(f"asr-{n}", recent) for n in range(3)))
    assert world.plan().launches == {"t4": 1}

    world.publish("t4", age=minutes(4))

    assert world.plan().launches == {"t4": 2}


def test_a_driver_with_too_much_to_store_costs_only_itself():
    world = DraWorld()
    many = [device(f"nic-{n}", **{f"a{n}-{k}": "x" * 60 for k in range(20)}) for n in range(100)]
    world.submit(resource_slice(world.publish("t4"), many, "nic.example.com"))

    assert {run.driver for run in world.plan().memory["learned"]["t4"].types["g4dn.xlarge"].devices} == {DRIVER}
