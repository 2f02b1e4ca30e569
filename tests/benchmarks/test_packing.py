import random

import pytest

from benchmarks.packing.bursts import read_requests
from benchmarks.packing.peers import bins_of, cluster_autoscaler, karpenter
from benchmarks.packing.settling import Settling, over_join_orders, pending_burst, plain_packing
from benchmarks.packing.solver import solve
from gpuscaler.binpack.problem import Bin
from gpuscaler.simulate.offers import DEFAULT_TYPES, offers_of
from gpuscaler.simulate.workload import Job

SMALL, LARGE = Job(0, 60, 1, 3000, 6000), Job(0, 60, 1, 14_000, 20_000)


def planned(*jobs):
    world = pending_burst(jobs, offers_of(DEFAULT_TYPES, slices=1), slices=1)
    settling = Settling(world)
    settling.reconcile()
    return world, settling


def test_the_model_of_karpenter_buys_one_big_node_where_two_small_ones_are_cheapest():
    world, _ = planned(SMALL, SMALL)
    bins, pods = list(bins_of(world.offers)), [pod.size for pod in world.waiting]

    assert [instance.offer.name for instance in world.history] == ["g4dn.xlarge"] * 2
    assert solve(pods, bins, seconds=5).best == pytest.approx(2 * 0.526)
    assert [each.price for each in karpenter(pods, bins)] == [3.912]
    assert [each.capacity[:2] for each in cluster_autoscaler(pods, bins, random.Random(0))] == [(1, 3920)] * 2


def test_the_model_of_cluster_autoscaler_picks_either_of_two_types_that_waste_the_same():
    bins = [Bin((1, 4000, 16), price, 9) for price in (0.5, 0.8)]

    assert {cluster_autoscaler([(1, 3000, 8)], bins, random.Random(seed))[0].price for seed in range(9)} == {0.5, 0.8}


def test_a_large_pod_whose_node_was_taken_by_a_small_one_gets_another_in_one_more_round():
    with plain_packing():
        outcomes = {planned(SMALL, LARGE)[1].settle(seed) for seed in range(6)}
        mean, share = over_join_orders(planned(SMALL, LARGE)[0])

    assert sorted((round(each.holding, 3), round(each.launched, 3), each.rounds) for each in outcomes) == [
        (1.730, 1.730, 1),
        (2.408, 2.934, 2),
    ]
    assert 0.4 < share < 0.6
    assert mean == pytest.approx(1.730 + share * 1.204)


def test_a_trace_in_another_format_is_refused_in_one_line(tmp_path):
    (path := tmp_path / "trace.csv").write_text("name,cpus\na,1\n")

    with pytest.raises(SystemExit, match="has no column 'creation_time'"):
        read_requests(path)
