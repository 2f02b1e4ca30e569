"""The plan says when its next timer runs out."""

import pytest

from tests.builders import NOW, World, ago, group, idle_for, minutes, pod, seconds
from tests.unhealthy import unhealthy_for


def draining(span):
    return {"taints": ["gpuscaler/leaving=repair:NoSchedule"], "annotations": {"gpuscaler/leaving-since": ago(span)}}


@pytest.mark.parametrize(
    ("node", "due"),
    [
        ({}, minutes(5)),
        (idle_for(seconds(280)), seconds(20)),
        ({"gpus": 0, "age": minutes(2)}, seconds(10)),
        ({"gpus": 0} | unhealthy_for(minutes(9)), minutes(1)),
        ({"gpus": 0} | draining(minutes(1)), seconds(10)),
        ({"gpus": 0} | draining(minutes(11)), None),
    ],
    ids=str,
)
def test_a_node_is_looked_at_again_when_its_timer_runs_out(node, due):
    world = World(group("t4"))
    world.join("t4", **node)

    assert world.plan().next_due == (due and NOW + due)


def test_busy_nodes_and_other_autoscalers_nodes_have_no_timer():
    world = World(group("t4"), group("theirs", mode="assist"))
    world.join("theirs")

    assert world.submit(pod("train", on=world.join("t4"))).plan().next_due is None
