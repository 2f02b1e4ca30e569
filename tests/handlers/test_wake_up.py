import json
from itertools import pairwise

import pytest

from gpuscaler.errors import UnavailableError
from gpuscaler.handlers.messages import parse_message, wake_message
from gpuscaler.model.plan import Plan
from gpuscaler.model.state import Finished
from gpuscaler.reconcile.wake_up import SHORTEST_DELAY, TICK, with_wake_up
from tests.builders import NOW, World, group, idle_for, minutes, seconds


def idle_until(left, **settings):
    """A world whose one node reaches its idle timeout after `left`."""
    world = World(group("t4"), idleTimeout="10m", **settings)
    world.join("t4", **idle_for(minutes(10) - left))
    return world


def wake_ups(sim):
    """Collect each delayed message, as when it was sent, when it is due, and its body."""
    sent, send = [], sim.queue.send

    def noting(body, delay=0):
        if delay:
            sent.append((sim.timeline.now(), sim.timeline.now() + seconds(delay), body))
        send(body, delay)

    sim.queue.send = noting
    return sent


def test_a_timer_that_ends_between_two_ticks_wakes_one_reconcile_whatever_else_arrives():
    with idle_until(seconds(90)).simulated() as sim:
        sent = wake_ups(sim)
        sim.run(seconds(62))
        for _ in range(10):
            sim.queue.send(wake_message("unschedulable-pod", ["ml/gone"]))
            sim.run(seconds(2))
        assert sim.sizes() == {"t4": 1}
        ((_, _, body),) = sent
        assert parse_message(body) == json.loads(wake_message("next-due", [], delay=30))

        sim.run(NOW + seconds(110) - sim.timeline.now())

        assert sim.sizes() == {}


def test_a_timer_that_ends_after_the_next_tick_is_left_to_it():
    with idle_until(seconds(130)).simulated() as sim:
        sent = wake_ups(sim)
        sim.run(seconds(115))

        assert sent == []


def test_a_dry_run_sends_no_wake_up():
    with idle_until(seconds(90), dryRun=True).simulated() as sim:
        sent = wake_ups(sim)
        sim.run(minutes(3))

        assert sent == []


def test_wake_ups_are_pending_one_at_a_time_and_end_soon_after_the_ticks(monkeypatch):
    monkeypatch.setattr("gpuscaler.reconcile.run.decide", lambda snapshot, _: Plan(next_due=snapshot.now + seconds(10)))
    with World(group("t4")).simulated() as sim:
        sent, sim.tick = wake_ups(sim), minutes(60)
        sim.run(seconds(65))
        sim.queue.tick()
        sim.run(minutes(10))

        assert len(sent) > 2
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(sent))
        assert sent[-1][1] < NOW + seconds(70) + 3 * TICK


def test_a_wake_up_that_cannot_be_sent_fails_no_reconcile():
    def refuse(body, delay=0):
        refused.append(delay)
        raise UnavailableError("AccessDenied")

    with idle_until(seconds(30)).simulated() as sim:
        sim.queue.tick()
        refused, sim.queue.send = [], refuse
        outcome = sim.invoke(sim.queue.receive())

        assert (len(refused), outcome.error, outcome.returned) == (1, None, [])


@pytest.mark.parametrize(
    ("since_tick", "expected"),
    [(TICK * 0.5, NOW + SHORTEST_DELAY), (TICK * 1.5, NOW + SHORTEST_DELAY), (TICK * 3.5, None)],
)
def test_what_is_due_at_once_is_delayed_and_needs_a_recent_tick(since_tick, expected):
    finished = Finished(began=NOW, queue="queue", tick=NOW - since_tick)

    assert with_wake_up(finished, NOW, NOW).wake_up == expected
