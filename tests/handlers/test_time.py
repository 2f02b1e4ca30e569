"""Slow calls and slow decisions, against the lease and the function's timeout."""

import json
import threading
from types import SimpleNamespace

from gpuscaler.clock import Clock
from gpuscaler.errors import DeadlineError, LeaseBusyError
from gpuscaler.handlers import reconcile
from gpuscaler.handlers.metrics import publish
from gpuscaler.model.metrics import Metric
from gpuscaler.reconcile import run
from tests.builders import World, group, idle_for, minutes, once, pod, seconds, submit
from tests.reconcile.test_interruptions import SPOT, WARNING, send


def slow_down(sim, prefixes, pause):
    sim.timeline.faults.append(
        lambda moment, call: sim.timeline.sleep(pause) if moment == "before" and call.startswith(prefixes) else None
    )


def decide_slowly(monkeypatch, meanwhile):
    def decide(snapshot, settings, decide=run.decide):
        meanwhile()
        return decide(snapshot, settings)

    monkeypatch.setattr(run, "decide", decide)


def invoke(sim):
    sim.queue.tick()
    return sim.invoke(sim.queue.receive())


def test_with_many_idle_nodes_and_slow_writes_a_warning_is_served_and_nothing_times_out():
    world = World(group("idle", maximum=100), group("spot", "g6.xlarge", template=SPOT))
    for _ in range(30):
        world.join("idle", **idle_for(minutes(20)))
    host = world.join("spot")
    selector = {"node.kubernetes.io/instance-type": "g6.xlarge"}
    with world.submit(pod("train", on=host, nodeSelector=selector)).simulated() as sim:
        sim.settle()
        slow_down(sim, ("PATCH", "PUT", "POST", "DELETE"), 2)
        send(sim, WARNING, **{"instance-id": sim.in_our_ids(host)})
        invoke(sim)
        calls = sim.timeline.calls

        assert sim.timeline.monotonic() < 60
        assert calls.index("PATCH nodes") < calls.index("autoscaling:SetDesiredCapacity")
        assert "POST pods/eviction" in calls
        sim.run(minutes(15))
        assert (sim.launched(), sim.sizes()) == ({"spot": 1}, {"spot": 1})


def test_the_handler_stops_in_the_time_that_lambda_gives_and_returns_its_messages(monkeypatch):
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        monkeypatch.setattr(reconcile, "dependencies", lambda: (sim.clients, sim.queue))
        slow_down(sim, "LIST", 14)
        sim.queue.tick()
        names = dict.fromkeys(("function_name", "memory_limit_in_mb", "invoked_function_arn", "aws_request_id"), "")
        context = SimpleNamespace(get_remaining_time_in_millis=lambda: 50_000, **names)

        assert len(reconcile.handler(sim.queue.receive(), context)["batchItemFailures"]) == 1
        assert sim.timeline.monotonic() < 50
        assert sim.queue.next_visible() - sim.timeline.now() <= seconds(4)
        assert sim.clients.store.read().state.lease is None


def test_messages_are_returned_before_a_decision_that_never_ends_is_killed(monkeypatch):
    with World(group("t4")).simulated() as sim:
        visible = []
        decide_slowly(monkeypatch, lambda: (sim.timeline.sleep(119), visible.append(sim.queue.next_visible())))
        submit(sim, pod("asr"))

        assert isinstance(invoke(sim).error, DeadlineError)
        assert visible[0] - sim.timeline.start < seconds(125)


def test_a_slow_decision_keeps_its_lease_and_launches(monkeypatch):
    with World(group("t4")).submit(pod("asr")).simulated() as sim:
        others = []
        decide_slowly(monkeypatch, lambda: (sim.timeline.sleep(40), others.append(invoke(sim))))

        assert invoke(sim).plan.launches == {"t4": 1}
        assert [type(other.error) for other in others] == [LeaseBusyError]


def test_a_lost_lease_is_a_failure_and_a_busy_one_is_not(capsys):
    with World(group("t4")).submit(pod("asr")).simulated() as sim:

        def stall():
            publish(invoke(sim), "prod")
            sim.timeline.sleep(40)
            invoke(sim)

        once(sim, "after", "LIST daemonsets", stall)
        publish(invoke(sim), "prod")

    [line] = map(json.loads, capsys.readouterr().out.splitlines())
    assert (line[Metric.FAILURES], Metric.RECONCILES in line) == ([1], False)


def test_the_real_clock_repeats_a_call_while_the_block_runs_and_leaves_no_thread():
    calls, threads = threading.Semaphore(0), threading.active_count()
    with Clock().repeating(0.001, calls.release):
        assert all(calls.acquire(timeout=30) for _ in range(3))

    assert threading.active_count() == threads
