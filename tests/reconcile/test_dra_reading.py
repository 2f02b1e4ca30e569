"""DRA's objects are listed only where something suggests them, and a cluster that refuses them works as before."""

import pytest

from gpuscaler.errors import RefusedError, UnavailableError
from gpuscaler.kube.client import FORBIDDEN, NOT_FOUND
from gpuscaler.model.dra import CLASS_RESOURCE
from gpuscaler.model.state import State
from gpuscaler.reconcile.observe import observe
from tests.addons import daemon_set
from tests.builders import World, group, node, pod, seconds, submit
from tests.dra import DRIVER, DraWorld, claiming, nvidia_driver

DEVICES = ["LIST deviceclasses", "LIST resourceslices", "LIST resourceclaims"]
BY_CLASS = pod("asr", 0, wants={CLASS_RESOURCE + DRIVER: "1"})
ENTRIES = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
UNMADE = pod("asr", 0, resourceClaims=ENTRIES)


def dra_lists(sim):
    return [call for call in sim.timeline.calls if call.startswith(("LIST resource", "LIST deviceclasses"))]


def refusing(error):
    def fault(moment, call):
        if call == "LIST resourceclaims":
            raise error

    return fault


@pytest.mark.parametrize(
    ("objects", "lists"),
    [
        ([pod("plain")], []),
        ([pod("plain"), node("theirs", instance="i-theirs"), claiming("asr", on="theirs")], []),
        ([nvidia_driver()], DEVICES[:1]),
        ([nvidia_driver(), pod("plain")], DEVICES),
        ([nvidia_driver(), daemon_set("dcgm", resourceClaims=ENTRIES)], [DEVICES[0], "LIST resourceclaimtemplates"]),
        ([claiming("asr")], DEVICES),
        ([BY_CLASS], DEVICES),
        ([UNMADE], [*DEVICES, "LIST resourceclaimtemplates"]),
    ],
)
def test_only_the_kinds_that_can_matter_are_listed_and_the_claims_after_the_slices(objects, lists):
    with World(group("t4")).submit(*objects).simulated() as sim:
        observe(sim.clients, State())

        assert dra_lists(sim) == lists


@pytest.mark.parametrize(("code", "way_out"), [(FORBIDDEN, "gpuscaler manifest"), (NOT_FOUND, "upgrade")])
def test_without_the_claims_no_device_is_shown_and_the_snapshot_says_why(code, way_out):
    world = DraWorld()
    world.publish("t4")
    with world.simulated() as sim:
        sim.timeline.faults.append(refusing(RefusedError("refused", code)))

        cluster = observe(sim.clients, State()).cluster

    assert (cluster.nodes[0].devices, cluster.device_classes) == (None, ())
    assert way_out in cluster.dra_unread


def test_nothing_is_decided_on_a_list_that_failed():
    with DraWorld().submit(claiming("asr")).simulated() as sim:
        sim.timeline.faults.append(refusing(UnavailableError("timed out")))

        with pytest.raises(UnavailableError):
            observe(sim.clients, State())


def test_a_pod_that_requests_a_class_by_name_wakes_a_reconcile():
    with DraWorld().simulated() as sim:
        submit(sim, BY_CLASS)
        sim.run(seconds(5))

        assert [each.name for each in sim.plans[0].pods] == ["ml/asr"]


def test_a_busy_node_is_kept_while_the_claims_may_not_be_read():
    world = DraWorld(unhealthyTimeout="1m", idleTimeout="1m")
    with world.submit(claiming("asr", on=world.publish("t4"), holds=["gpu-0"]), claiming("next")).simulated() as sim:
        sim.timeline.faults.append(refusing(RefusedError("refused", FORBIDDEN)))
        sim.run(seconds(190))

        assert (sim.launched(), sim.running()) == ({}, ["ml/asr"])
        assert [(each.state, each.why.reason) for each in sim.plans[-1].nodes] == [("ready", "InUse")]
        assert "gpuscaler manifest" in sim.plans[-1].pods[0].why.text
