"""Which pods a Volcano queue holds back."""

import pytest

from tests.builders import World, group, minutes, verdicts, volcano


def queue(name="default", gpus=None, held=0, state="Open", parent=""):
    spec = {"parent": parent} | ({} if gpus is None else {"capability": {"nvidia.com/gpu": str(gpus)}})
    status = {"state": state, "allocated": {"nvidia.com/gpu": str(held)}}
    return {"kind": "Queue", "metadata": {"name": name}, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("phase", "queues", "launched"),
    [
        ("Pending", [], 0),
        ("Pending", [queue(gpus=3)], 0),
        ("Pending", [queue(gpus=8, held=5)], 0),
        ("Pending", [queue(state="Closed")], 0),
        ("Pending", [queue(gpus=8, parent="team"), queue("team", gpus=2)], 0),
        ("Pending", [queue(gpus=8, held=4)], 4),
        ("Pending", [queue(parent="root"), queue("root", gpus=0)], 4),
        ("Inqueue", [], 4),
    ],
)
def test_a_volcano_queue_holds_pods_back_unless_only_the_cluster_is_too_small(phase, queues, launched):
    plan = World(group("t4")).submit(volcano("train", 4, phase=phase), queues).plan()

    assert verdicts(plan) == ({"launch": 4} if launched else {"ignored": 4})


def test_pod_groups_share_their_queues_capability_and_those_admitted_come_first():
    world = World(group("t4")).submit(queue(gpus=5), volcano("old", 4, phase="Pending", age=minutes(5)))

    plan = world.submit(volcano("spark", 6, minimum=1)).plan()

    assert (plan.launches, plan.verdict("old-0"), plan.verdict("spark-5")) == ({"t4": 5}, "ignored", "ignored")


def test_a_pending_pod_group_that_no_group_can_serve_takes_none_of_its_queue():
    world = World(group("t4")).submit(queue(gpus=16), volcano("huge", 1, gpus=16, phase="Pending", age=minutes(5)))

    plan = world.submit(volcano("train", 2, phase="Pending")).plan()

    assert (plan.launches, plan.pod("huge-0").why.reason) == ({"t4": 2}, "TooLarge")
