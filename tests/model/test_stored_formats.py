"""What a release has stored must mean the same to every later one."""

from gpuscaler.model.digests import pod_class_digest
from gpuscaler.model.state import Learned, ObservedNode
from gpuscaler.predict.learning import plugin_digest
from tests.addons import helm, shared
from tests.builders import GPU, NOW, ZONE, World, group, node_affinity, pod
from tests.model.stored_formats import lines, pinned


def test_no_stored_key_type_or_default_has_changed():
    assert sorted(pinned() - lines()) == [], "keep the stored name with an alias, or migrate to a new version"


def test_every_stored_key_is_pinned():
    assert sorted(lines() - pinned()) == [], "give it a default, and run python -m tests.model.stored_formats"


def cluster_of(world):
    return world.saved().snapshot(world.settings, NOW).cluster


def test_the_digest_of_a_pod_class_is_pinned():
    term = {"labelSelector": {"matchLabels": {"app": "asr"}}, "topologyKey": ZONE}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    spec = {
        "nodeSelector": {"team": "speech"},
        "affinity": node_affinity([(ZONE, "In", "us-east-1a")])
        | {"podAffinity": required, "podAntiAffinity": required},
        "tolerations": [{"key": GPU, "operator": "Exists"}],
        "topologySpreadConstraints": [term | {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}],
    }
    [parsed] = cluster_of(World().submit(pod("asr", **spec))).pods

    assert pod_class_digest(parsed.requirements, 7) == "3359f7e62c"


def test_the_digest_of_the_plugins_is_pinned():
    assert plugin_digest(cluster_of(World().submit(helm({"any": shared(4)})))) == "2:4353a52e32"


def test_devices_learned_under_a_digest_with_no_version_are_carried_over():
    world = World(group("t4")).submit(helm())
    revision = world.saved().snapshot(world.settings, NOW).account.groups[0].revision
    observed_nodes = {"g4dn.xlarge": ObservedNode(allocatable={GPU: 4}, labels={})}
    world.state = world.state.but(
        learned={"t4": Learned(revision=revision, plugins="3f9a01c2de", types=observed_nodes)}
    )

    plan = world.plan()

    assert plan.groups[0].node_template.allocatable[GPU] == 4
    assert plan.memory["learned"]["t4"].plugins == plugin_digest(cluster_of(world))
