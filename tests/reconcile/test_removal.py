"""A removal can be resumed or undone from any point."""

import pytest

from gpuscaler.sim.timeline import Killed
from tests.builders import World, budget, group, idle_for, minutes, node, once, our_taints, pod, seconds, submit

TERMINATE = "autoscaling:TerminateInstanceInAutoScalingGroup"
READS = ("LIST", "GET", "autoscaling:Describe", "ec2:Describe", "pricing:", "service-quotas:")


def idle_beside_busy(**settings):
    """An idle node with a web pod, beside a node that is training."""
    world = World(group("t4"), groups={"t4": {"writeTags": False}}, **settings).submit(node("system", "m5.2xlarge"))
    labels = {"k8s.amazonaws.com/accelerator": "t4"}
    world.idle = world.join("t4", labels=labels, **idle_for(minutes(20)))
    return world.submit(pod("web", gpus=0, on=world.idle), pod("train", on=world.join("t4", labels=labels)))


def kill_after_write(sim, number):
    """Of the writes to either API. Returns a list that is filled if it comes to that."""
    writes, killed = [], []

    def fault(moment, call):
        if moment == "after" and not call.startswith(READS) and not killed:
            writes.append(call)
            if len(writes) == number:
                killed.append(call)
                sim.account.go_stale(seconds(45)) if call == "PUT configmaps" else None
                raise Killed

    sim.timeline.faults.append(fault)
    return killed


@pytest.mark.parametrize("how", ["terminate", "stop"])
@pytest.mark.slow
def test_a_crash_after_any_step_ends_with_one_decrement_and_no_taint(how):
    crashed_at = []
    for number in range(1, 30):
        with idle_beside_busy(scaleDown=how).simulated() as sim:
            killed = kill_after_write(sim, number)
            sim.run(minutes(7))

            crashed_at += killed
            assert sim.account.groups["t4"].desired == 1, killed
            assert (sim.sizes(), sim.launched(), our_taints(sim)) == ({"t4": 1}, {}, []), killed
            assert "ml/train" in sim.running()
            assert sim.timeline.calls.count("ec2:StopInstances" if how == "stop" else TERMINATE) == 1
    own = {"autoscaling:EnterStandby", "ec2:CreateTags", "ec2:StopInstances"} if how == "stop" else {TERMINATE}
    assert {"PATCH nodes", "POST pods/eviction", "DELETE nodes", *own} <= set(crashed_at)


def test_a_stale_description_does_not_bring_a_second_decrement():
    with idle_beside_busy().simulated() as sim:
        once(sim, "before", TERMINATE, lambda: sim.account.go_stale(seconds(80)))
        once(sim, "after", TERMINATE, Killed())
        sim.run(minutes(6))

        assert sim.timeline.calls.count(TERMINATE) == 1
        assert sim.account.groups["t4"].desired == 1


@pytest.mark.parametrize("call", ["GET nodes", "LIST poddisruptionbudgets"], ids=["before the taint", "before the end"])
def test_a_gpu_pod_that_lands_meanwhile_keeps_its_node(call):
    world = World(group("t4"))
    host = world.join("t4", **idle_for(minutes(20)))
    with world.simulated() as sim:

        def land():
            submit(sim, pod("late", on=sim.in_our_ids(host)))

        once(sim, "before", "GET nodes", land if call == "GET nodes" else lambda: once(sim, "after", call, land))
        sim.run(minutes(4))

        assert (sim.running(), sim.sizes(), our_taints(sim)) == (["ml/late"], {"t4": 1}, [])


def draining(world):
    """Its web pod takes an hour to stop."""
    world.objects[-2]["spec"]["terminationGracePeriodSeconds"] = 3600
    return world.simulated()


def test_new_demand_gets_the_node_back_and_no_new_one():
    with draining(idle_beside_busy()) as sim:
        sim.run(minutes(2))
        assert our_taints(sim)

        submit(sim, pod("asr"))
        sim.run(seconds(5))

        assert "ml/asr" in sim.running()
        assert sim.launched() == {}


def test_a_drain_that_cannot_finish_gives_the_node_back():
    with draining(idle_beside_busy()) as sim:
        sim.run(minutes(13))

        assert (our_taints(sim), sim.sizes()) == ([], {"t4": 2})


@pytest.mark.parametrize(
    "tag", [{"Key": "gpuscaler:mode", "Value": "observe"}, {"Key": "gpuscaler:cluster", "Value": ""}]
)
def test_a_group_that_opts_out_gets_its_node_back(tag):
    with draining(idle_beside_busy()) as sim:
        sim.run(minutes(2))
        sim.account.moto("autoscaling", "CreateOrUpdateTags", Tags=[{"ResourceId": "t4", **tag}])
        sim.run(minutes(2))

        assert (our_taints(sim), sim.sizes()) == ([], {"t4": 2})


def test_a_node_that_is_cordoned_meanwhile_stays_and_stays_cordoned():
    world = idle_beside_busy()
    with draining(world) as sim:
        sim.run(minutes(2))
        name = sim.in_our_ids(world.idle)
        sim.api.patch("nodes", {"metadata": {"name": name}}, {"spec": {"unschedulable": True}})
        sim.run(minutes(2))

        assert (our_taints(sim), sim.api.find("nodes", name)["spec"]["unschedulable"]) == ([], True)


def test_a_budget_that_refuses_the_eviction_saves_the_node():
    with idle_beside_busy().submit(budget("web", 1)).simulated() as sim:
        once(sim, "before", "POST pods/eviction", lambda: submit(sim, budget("web", 0)))
        sim.run(minutes(10))

        assert (sorted(sim.running()), our_taints(sim)) == (["ml/train", "ml/web"], [])


def test_a_dry_run_keeps_its_timers_in_the_shadow_state():
    world = World(group("t4"), dryRun=True)
    world.join("t4")
    with world.simulated() as sim:
        sim.run(minutes(8))

        assert "remove" in [each.kind for each in sim.plans[-1].actions]
        assert "PATCH nodes" not in sim.timeline.calls


@pytest.mark.parametrize(("how", "end"), [("terminate", TERMINATE), ("stop", "autoscaling:EnterStandby")])
def test_the_pods_of_a_node_are_read_last_since_one_may_tolerate_the_taint(how, end):
    with idle_beside_busy(scaleDown=how).simulated() as sim:
        sim.run(minutes(3))

        assert sim.timeline.calls[sim.timeline.calls.index(end) - 1] == "LIST pods"


def test_a_pod_that_tolerates_everything_and_lands_as_the_intent_is_written_keeps_its_node():
    world = World(group("t4"))
    host = world.join("t4", **idle_for(minutes(20)))
    with world.simulated() as sim:
        request, landed = sim.api.request, []

        def land_with_the_intent(method, path, query, body=None):
            if "Terminating" in str(body) and not landed:
                landed.append(submit(sim, pod("late", on=sim.in_our_ids(host), tolerations=[{"operator": "Exists"}])))
            return request(method, path, query, body)

        sim.api.request = land_with_the_intent
        sim.run(minutes(4))

        assert (sim.running(), sim.sizes(), our_taints(sim)) == (["ml/late"], {"t4": 1}, [])
