"""What pods are told, and when they are planned for."""

from gpuscaler.model.plan import Verdict
from tests.builders import World, group, minutes, once, pod, pods, seconds, submit


def events(sim, name):
    return [
        (each["reason"], each["message"]) for each in sim.api.all("events") if each["involvedObject"]["name"] == name
    ]


def test_a_pod_gets_an_event_each_time_its_verdict_changes():
    with World(group("t4")).submit(pod("asr"), pod("big", memory="99Gi"), pod("cpu", gpus=0)).simulated() as sim:
        sim.run(minutes(4))

        assert [reason for reason, _ in events(sim, "asr")] == ["NodeLaunched", "WaitingForNode"]
        assert "g4dn.xlarge, $0.526/h" in events(sim, "asr")[0][1]
        assert [reason for reason, _ in events(sim, "big")] == ["NoNodePossible"]
        assert events(sim, "cpu") == []


def test_a_pod_that_the_scheduler_keeps_refusing_gets_one_more_node_and_no_more():
    world = World(group("t4"))
    world.join("t4")
    with world.simulated() as sim:
        sim.scheduler.refuses["ml/asr"] = "1 node(s) exceed max volume count"
        submit(sim, pod("asr"))
        sim.run(seconds(50))
        assert sim.launched() == {}

        sim.run(minutes(40))

        assert sim.launched() == {"t4": 1}
        assert sim.plans[-1].verdict("asr") is Verdict.BLOCKED
        assert "exceed max volume count" in events(sim, "asr")[-1][1]


def test_a_dump_shows_the_schedulers_message_for_a_pod_that_should_fit():
    world = World(group("t4")).submit(pod("asr", age=minutes(5)))
    world.objects[0]["status"]["conditions"][0]["message"] = "exceed max volume count"
    world.join("t4")

    assert "exceed max volume count" in world.plan().pod("asr").why.text


def test_pods_that_arrive_together_are_planned_together():
    burst = pods("asr", 4, 1, "11", "40Gi")
    with World(group("small", "g4dn.4xlarge"), group("big", "g4dn.12xlarge")).simulated() as sim:
        submit(sim, burst[:2])
        once(sim, "after", "LIST daemonsets", lambda: submit(sim, burst[2:]))
        sim.run(seconds(20))

        assert sim.launched() == {"big": 1}


def test_a_lone_pod_is_not_kept_waiting():
    with World(group("t4")).simulated() as sim:
        submit(sim, pod("asr"))
        sim.run(seconds(5))

        resized = next(each.at for each in sim.timeline.entries if "desired size" in each.text)
        assert resized - sim.timeline.start < seconds(0.4)
