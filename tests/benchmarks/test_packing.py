import pytest

from benchmarks.packing.bursts import Request, read_trace
from benchmarks.packing.peers import cluster_autoscaler, karpenter
from benchmarks.packing.settling import OldestFirst, settle
from benchmarks.packing.solver import solve
from benchmarks.packing.world import World

SMALL, LARGE = Request(1, 1000, 3000, 6000), Request(1, 1000, 14_000, 20_000)


def test_the_model_of_karpenter_buys_one_big_node_where_two_small_ones_are_cheapest():
    world = World([SMALL] * 2, slices=1)
    (items, bins), pods = world.problem(), list(world.sizes.values())

    assert world.first.launches == {"g4dn.xlarge": 2}
    assert solve(items, bins, seconds=5).best == pytest.approx(2 * 0.526)
    assert [each.price for each in karpenter(pods, bins)] == [3.912]
    assert [each.capacity[:2] for each in cluster_autoscaler(pods, bins)] == [(1, 3920)] * 2


def test_a_large_pod_whose_node_was_taken_by_a_small_one_gets_another_in_one_more_round():
    outcomes = {settle(World([SMALL, LARGE], slices=1), OldestFirst(), seed) for seed in range(6)}

    assert sorted((round(each.holding, 3), round(each.launched, 3), each.rounds) for each in outcomes) == [
        (1.730, 1.730, 1),
        (2.408, 2.934, 2),
    ]


def test_a_trace_in_another_format_is_refused_in_one_line(tmp_path):
    (path := tmp_path / "trace.csv").write_text("name,cpus\na,1\n")

    with pytest.raises(SystemExit, match="has no column 'creation_time'"):
        read_trace(path)
