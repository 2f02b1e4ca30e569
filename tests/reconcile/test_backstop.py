"""However the rest is misled, launches for pods that never run slow down and stop."""

import pytest

from gpuscaler.model.plan import Verdict
from gpuscaler.sim.kubelets import Machine
from tests.builders import World, findings, gang, group, minutes, pod, pods, submit

pytestmark = pytest.mark.slow

UNSEEN_TAINT = {"taints": [{"key": "team", "value": "other", "effect": "NoSchedule"}]}


@pytest.mark.parametrize("work", [pods("asr", 1), pods("asr", 3), gang("train", 2)], ids=["one", "three", "a gang"])
def test_launches_slow_down_and_stop_for_pods_that_no_new_node_takes(work):
    with World(group("t4", maximum=30)).submit(work).simulated(t4=UNSEEN_TAINT) as sim:
        sim.run(minutes(10 * 60))

        assert sim.launched() == {"t4": 6 * len(work)}
        times = sorted(sim.account.groups["t4"].launched.values())[:: len(work)]
        assert times[-1] - times[-2] >= minutes(120)
        assert "No more are launched" in findings(sim.plans[-1])["LaunchesFutile"]
        assert ({each.verdict for each in sim.plans[-1].pods}, sim.sizes()) == ({Verdict.BLOCKED}, {})


def test_a_new_pod_gets_a_try_and_its_node_frees_the_others():
    with World(group("t4")).submit(pod("asr-0")).simulated(t4=UNSEEN_TAINT) as sim:
        sim.run(minutes(6 * 60))
        sim.kubelets.machines["t4"] = Machine()
        submit(sim, pod("asr-1"))
        sim.run(minutes(6))

        assert (sorted(sim.running()), sim.launched()) == (["ml/asr-0", "ml/asr-1"], {"t4": 8})


def test_a_long_shortage_counts_for_nothing():
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        sim.account.groups["t4"].failing = "InsufficientInstanceCapacity"
        sim.run(minutes(4 * 60))
        sim.account.groups["t4"].failing = ""
        sim.run(minutes(30))

        assert sim.running() == ["ml/asr"]


def test_nodes_that_pods_of_a_higher_priority_take_count_for_nothing():
    with World(group("t4", maximum=1)).submit(pod("patient")).simulated() as sim:
        for turn in range(7):
            sim.run(minutes(0.25))
            submit(sim, pod(f"urgent-{turn}", priority=100))
            sim.run(minutes(3))
            sim.account.groups["t4"].maximum += 1
            sim.queue.tick()
        sim.run(minutes(3))

        assert len(sim.running()) == 8


def test_pods_of_the_same_shape_that_come_and_go_do_not_renew_the_count():
    with World(group("t4", maximum=30)).submit(pod("odd", age=minutes(5))).simulated(t4=UNSEEN_TAINT) as sim:
        for turn in range(12):
            submit(sim, pod(f"retry-{turn}"))
            sim.run(minutes(15))
            sim.finish(f"ml/retry-{turn}")
            sim.run(minutes(1))

        assert sim.plans[-1].pod("odd").why.reason == "LaunchesFutile"
