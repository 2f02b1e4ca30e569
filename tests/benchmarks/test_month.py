"""The models of the peers, and the lower bound, that the busy month is measured against."""

import pytest

from benchmarks.month.__main__ import POLICIES
from benchmarks.month.bound import lower_bound
from benchmarks.month.models import MODELS
from benchmarks.month.scores import Score, missed_targets, score
from gpuscaler.simulate.offers import offers_of
from gpuscaler.simulate.outcome import bill
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import Conditions, TraceWorld

HOURS = 3600


def run(model, jobs, types):
    world = TraceWorld(jobs, offers_of(types, 1), Conditions())
    world.run(POLICIES[model](world))
    return world


@pytest.mark.parametrize("model", POLICIES)
def test_a_lone_job_gets_one_node_which_goes_after_the_idle_timeout(model):
    world = run(model, [Job(0, HOURS, 1, 500, 1024)], ["g4dn.xlarge"])

    [instance] = world.history
    # The models look every ten seconds, and gpuscaler on the minute.
    assert 300 <= instance.ended - instance.launched - 120 - HOURS <= (310 if model in MODELS else 364)
    assert lower_bound(world.pods, world.offers) == pytest.approx(0.526)


@pytest.mark.parametrize("model", MODELS)
def test_only_the_models_that_evict_merge_two_nodes_that_have_one_pod_left_each(model):
    jobs = [Job(start, 5 * HOURS if place == 0 else 2000, 1, 500, 1024) for start in (0, 600) for place in range(4)]

    world = run(model, jobs, ["g4dn.12xlarge"])

    evicts = "empty" not in model
    assert (world.finished, world.evicted) == (8, evicts)
    assert (bill(world) < 7 * 3.912) == evicts


def test_the_second_half_has_only_its_own_node_hours_and_evictions():
    jobs = [Job(start, 5 * HOURS if place == 0 else 2000, 1, 500, 1024) for start in (0, 600) for place in range(4)]
    world = run("Karpenter, consolidating", jobs, ["g4dn.12xlarge"])

    whole, late = score(world, 0), score(world, 3 * HOURS)

    assert (whole.bill, whole.evictions, whole.most_moves) == (pytest.approx(bill(world)), 1, 1)
    assert (late.bill, late.evictions) == (pytest.approx(3.912 * (world.now / HOURS - 3)), 0)


@pytest.mark.parametrize(
    ("change", "slices", "missed"),
    [
        ({}, 1, 0),
        ({"bill": 103}, 1, 1),
        ({"bill": 103}, 4, 0),
        ({"bill": 106}, 4, 1),
        ({"evictions": 101}, 1, 1),
        ({"mean_wait": 81, "p95_wait": 131}, 1, 2),
    ],
)
def test_each_target_can_be_missed(change, slices, missed):
    ours, karpenter = Score(101, 60, 130, 100, 5), Score(100, 80, 130, 1000, 50)

    assert len(list(missed_targets(ours._replace(**change), karpenter, slices))) == missed
