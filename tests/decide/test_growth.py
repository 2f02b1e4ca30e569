"""The work of a decision, counted in questions about a node's room, grows no faster than its input."""

import pytest

from gpuscaler.schedule.scheduler_state import SchedulerState
from tests.builders import World, gang, group, pod, pods


def gangs(count):
    return [member for index in range(count) for member in gang(f"train{index}", 2)]


def gangs_of_many_sizes(count):
    return [member for index in range(count) for member in gang(f"train{index}", 2, 1, f"{500 + index}m")]


def pairs(count, **more):
    def apart(app):
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
        return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    return [one for index in range(count) for one in pods(f"pair{index}", 2, affinity=apart(f"pair{index}"), **more)]


def pairs_that_leave_gpus_free(count):
    return pairs(count, cpu="40")


def many_sizes(count):
    return [pod(f"job{index}-0", memory=f"{1024 + index}Mi") for index in range(2 * count)]


@pytest.mark.parametrize("on_their_way", [False, True])
@pytest.mark.parametrize("demand", [gangs, gangs_of_many_sizes, pairs, pairs_that_leave_gpus_free, many_sizes])
def test_twice_the_demand_asks_about_twice_as_many_questions(monkeypatch, demand, on_their_way):
    asked, free, holds = [], SchedulerState.free, SchedulerState.holds
    monkeypatch.setattr(SchedulerState, "holds", lambda *args: asked.append(1) or holds(*args))
    monkeypatch.setattr(SchedulerState, "free", lambda *args: asked.append(1) or free(*args))

    def questions(count):
        kind = "g4dn.12xlarge" if demand is pairs_that_leave_gpus_free else "g4dn.xlarge"
        world = World(group("t4", kind, maximum=1000)).submit(demand(count))
        if on_their_way:
            world.groups["t4"]["DesiredCapacity"] = 2 * count
        asked.clear()
        assert world.plan().launches == ({} if on_their_way else {"t4": 2 * count})
        return len(asked)

    assert questions(80) <= 2.2 * questions(40)
