"""The models of the peers, and the lower bound, that the busy month is measured against."""

import pytest

from benchmarks.month.bound import lower_bound
from benchmarks.month.models import MODELS
from gpuscaler.simulate.offers import offers_of
from gpuscaler.simulate.outcome import bill
from gpuscaler.simulate.workload import Job
from gpuscaler.simulate.world import Conditions, TraceWorld

HOURS = 3600


def run(model, jobs, types):
    world = TraceWorld(jobs, offers_of(types, 1), Conditions())
    world.run(MODELS[model](world))
    return world


@pytest.mark.parametrize("model", MODELS)
def test_a_lone_job_gets_one_node_which_goes_after_the_idle_timeout(model):
    world = run(model, [Job(0, HOURS, 1, 500, 1024)], ["g4dn.xlarge"])

    [instance] = world.history
    assert 120 + HOURS + 300 <= instance.ended - instance.launched <= 120 + HOURS + 330
    assert lower_bound(world.pods, world.offers) == pytest.approx(0.526)


@pytest.mark.parametrize("model", MODELS)
def test_only_the_models_that_evict_merge_two_nodes_that_have_one_pod_left_each(model):
    jobs = [Job(start, 5 * HOURS if place == 0 else 2000, 1, 500, 1024) for start in (0, 600) for place in range(4)]

    world = run(model, jobs, ["g4dn.12xlarge"])

    evicts = "empty" not in model
    assert (world.finished, world.evicted) == (8, evicts)
    assert (bill(world) < 7 * 3.912) == evicts
