"""The lines that reconciles log, and how near `history` comes from them to what the simulators billed."""

import io
import json
import logging
import os
import random
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from gpuscaler.history.log import Log
from gpuscaler.history.report import history_json, history_of
from gpuscaler.history.saved import read_text
from gpuscaler.history.timeline import Subject
from gpuscaler.log import logger
from gpuscaler.model.costs import Costs, NodeCost, Usage
from gpuscaler.model.settings import Settings
from gpuscaler.reconcile.usage_log import log_usage
from gpuscaler.sim.scenario import replay
from gpuscaler.simulate.offers import offers_of
from gpuscaler.simulate.outcome import bill_by_namespace
from gpuscaler.simulate.scaler import Scaler
from gpuscaler.simulate.trace import read_trace
from gpuscaler.simulate.workload import DAY, Job
from gpuscaler.simulate.world import Conditions, TraceWorld
from tests.builders import NOW, World, group, minutes, node, pod, pods


@pytest.fixture
def logged():
    """Return a function that gives the text of the log so far, as the functions write it."""
    text, level = io.StringIO(), logger.log_level
    stream = logger.registered_handler.setStream(text)
    logger.setLevel(logging.INFO)
    yield text.getvalue
    logger.registered_handler.setStream(stream)
    logger.setLevel(level)


def usage_lines(text):
    return [line["usage"] for line in map(json.loads, text.splitlines()) if "usage" in line]


def report(text):
    read_text(text, log := Log())
    return json.loads(history_json(history_of(log, Subject())))


class LoggingScaler(Scaler):
    """The simulator's policy with the function's line of usage, and with the idle ticks that it would skip."""

    def reconcile(self):
        snapshot = self._snapshot()
        plan = super().reconcile()
        log_usage(snapshot, plan, "prod")
        self._tick_after(self._world.now)
        return plan

    def _tick_may_act(self):
        return True


def a_days_jobs(seed):
    """Return 30 jobs of 10 minutes to 3 hours for each of four teams, at times that no tick is aligned with."""
    chance = random.Random(seed)
    return [
        Job(chance.uniform(0, DAY - 3 * 3600), chance.uniform(600, 3 * 3600), gpus, 1000, 2048, team)
        for team, gpus in {"notebooks": 0.25, "asr": 0.5, "vision": 1, "llm": 4}.items()
        for _ in range(30)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("DAYS", 1))))
def test_each_namespaces_cost_for_a_day_is_within_a_hundredth_of_the_simulators_bill(logged, seed):
    world = TraceWorld(a_days_jobs(seed), offers_of(("g4dn.xlarge", "g4dn.12xlarge"), 4), Conditions(slices=4))
    world.run(LoggingScaler(world, Settings()))
    billed, made = bill_by_namespace(world), report(logged())

    costs = {name: total["cost"] for name, total in made["namespaces"].items()}
    errors = {name: f"{costs[name] / cost - 1:+.3%} of ${cost:.2f}" for name, cost in billed.namespaces.items()}
    print(errors, f"unallocated {made['unallocated']['cost'] / billed.unallocated - 1:+.3%}", len(made["jobs"]), "jobs")
    assert len(costs) == 4
    assert costs == pytest.approx(billed.namespaces, rel=0.01)
    assert made["cost"] == pytest.approx(sum(billed.namespaces.values()) + billed.unallocated, rel=0.01)
    assert not made["uncovered"]
    for name, total in made["namespaces"].items():
        asked = sum(each.job.gpus * each.job.duration for each in world.pods if each.job.namespace == name)
        rebuilt = sum(job["gpus"] * seconds_of(job) for job in made["jobs"] if job["namespace"] == name)
        assert rebuilt == pytest.approx(asked, rel=0.01)
        assert total["gpuHours"] == pytest.approx(asked / 3600, rel=0.01)


def test_simulating_a_runs_history_gives_its_bill_again(logged):
    jobs = [Job(0, 1800, 1, 1000, 2048, "asr"), Job(600, 1200, 4, 8000, 4096, "llm")]
    offers = offers_of(("g4dn.xlarge", "g4dn.12xlarge"), 1)
    first = TraceWorld(jobs, offers, Conditions())
    first.run(LoggingScaler(first, Settings()))

    workload = read_trace(json.dumps(report(logged()), indent=2).encode())
    again = TraceWorld(workload.jobs, offers, Conditions())
    again.run(Scaler(again, Settings()))

    assert workload.notes == []
    assert bill_by_namespace(again).namespaces == pytest.approx(bill_by_namespace(first).namespaces, rel=0.05)


def seconds_of(job):
    return (datetime.fromisoformat(job["end"]) - datetime.fromisoformat(job["start"])).total_seconds()


@pytest.mark.slow
def test_the_real_handler_logs_one_line_a_reconcile_and_its_events_make_the_timeline(logged):
    result = replay(Path(__file__).parents[2] / "events/back-to-zero")
    lines, made = usage_lines(logged()), report(logged())

    assert len(lines) == result.reconciles
    assert sum(line["seconds"] for line in lines) == pytest.approx(made["coveredHours"] * 3600, abs=1)
    assert made["cost"] == pytest.approx(result.bill.dollars, rel=0.1)
    assert {"Node Draining", "Node Removed"} <= {each["what"] for each in made["timeline"]}


@pytest.mark.slow
@pytest.mark.parametrize("dry_run", [False, True])
def test_quiet_and_dry_reconciles_log_usage_too(logged, dry_run):
    world = World(group("t4"), dryRun=dry_run).submit(node("other", "g5.48xlarge", gpus=0, instance="i-0ther"))
    world.submit(pods("web", 10, gpus=0, on="other"))
    world.submit(pod("asr", on=world.join("t4")))
    with world.simulated() as sim:
        sim.run(minutes(3))
        lines = usage_lines(logged())

        assert len(lines) == len(sim.plans) > 2
        assert dry_run or sim.clients.store.read().state.finished.cached
    assert {line["costs"][0]["hourly"] for line in lines} == {0.526}


def test_a_line_is_bounded_and_still_adds_up(logged):
    world = World(group("t4"))
    world.submit(pod("asr", on=world.join("t4")))
    snapshot, plan = world.saved().snapshot(world.settings, NOW), world.plan()
    (asr,) = (each for each in snapshot.cluster.pods if each.name == "asr")
    many = [replace(asr, namespace=f"{number:063}") for number in range(2000)]
    usage = Usage(0.123456, 0.142857)
    row = replace(plan.nodes[0], cost=NodeCost(pods={each.key: usage for each in many}))
    costs = Costs(2000 * usage.hourly + 1, 1, {each.namespace: usage for each in many})

    crowded = replace(snapshot, cluster=replace(snapshot.cluster, pods=tuple(many)))
    log_usage(crowded, replace(plan, nodes=(row,), costs=costs), "prod")

    (line,) = usage_lines(logged())
    assert len(logged()) < 16 * 1024
    assert sum(row["hourly"] for row in line["costs"]) == pytest.approx(costs.hourly)
    assert sum(row[-1] for row in line["pods"]) + line["morePods"] == 2000
