import itertools
import random
from collections import Counter

import pytest

from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Item, Limit

GIB = 2**30
SIZES = [(1, 4, 16, 0.526), (1, 8, 32, 0.752), (1, 16, 64, 1.204), (4, 48, 192, 3.912), (8, 96, 384, 7.824)]


def catalogue(limit=10_000, slices=1):
    return [Bin((gpus * slices, cpus * 1000 - 90, gib * GIB * 9 // 10), usd, limit) for gpus, cpus, gib, usd in SIZES]


def demand(rng, shapes, most, bins, priorities=1):
    return [
        Item(
            (rng.choice((1, 1, 1, 2)), rng.randint(500, 14_000), rng.randint(GIB, 50 * GIB)),
            rng.randint(1, most),
            frozenset(range(len(bins))),
            rng.randrange(priorities),
        )
        for _ in range(shapes)
    ]


def cost(fills, bins):
    return sum(bins[fill.bin].price * fill.times for fill in fills)


def served(fills, items, bins, limits=()):
    """How many of each item, having checked that the packing is allowed."""
    placed, used = Counter(), Counter()
    for b, contents, times in fills:
        assert contents
        assert times > 0
        used[b] += times
        for index, count in contents:
            assert count > 0
            assert b in items[index].bins
            placed[index] += count * times
        for d, have in enumerate(bins[b].capacity):
            assert sum(items[index].size[d] * count for index, count in contents) <= have
    assert all(count <= bins[b].limit for b, count in used.items())
    assert all(sum(limit.weights[b] * n for b, n in used.items()) <= limit.amount + 1e-9 for limit in limits)
    assert all(placed[index] <= item.count for index, item in enumerate(items))
    return [placed[index] for index in range(len(items))]


def rank(items, counts, usd):
    missing = [sum(i.count - n for i, n in zip(items, counts, strict=True) if i.priority == p) for p in (1, 0)]
    return missing, sum(sum(i.queue[:n]) for i, n in zip(items, counts, strict=True)), round(usd, 6)


def brute_force(items, bins, limits):
    """Every pod is left out, or put on each node so far, or on a new node of each kind."""
    pods = [index for index, item in enumerate(items) for _ in range(item.count)]

    def outcomes(position, nodes):
        kinds = [b for b, _ in nodes]
        if (
            any(kinds.count(b) > bins[b].limit for b in kinds)
            or any(sum(limit.weights[b] for b in kinds) > limit.amount for limit in limits)
            or any(b not in items[i].bins for b, held in nodes for i in held)
            or any(sum(items[i].size[d] for i in held) > bins[b].capacity[d] for b, held in nodes for d in (0, 1))
        ):
            return
        if position == len(pods):
            counts = [sum(held.count(i) for _, held in nodes) for i in range(len(items))]
            yield rank(items, counts, sum(bins[b].price for b in kinds))
            return
        yield from outcomes(position + 1, nodes)
        for k, (b, held) in enumerate(nodes):
            yield from outcomes(position + 1, [*nodes[:k], (b, [*held, pods[position]]), *nodes[k + 1 :]])
        for b in range(len(bins)):
            yield from outcomes(position + 1, [*nodes, (b, [pods[position]])])

    return min(outcomes(0, []))


def test_a_small_case_gets_the_answer_of_brute_force():
    for seed in range(300):
        rng = random.Random(seed)
        bins = [
            Bin((rng.randint(1, 4), rng.randint(3, 12)), rng.choice((0, 1, 1.5, 2.25, 4)), rng.choice((0, 1, 2, 9)))
            for _ in range(3)
        ]
        counts, places = rng.choice(((1, 1, 1, 1, 1), (2, 2, 1), (3, 2), (5,))), iter(rng.sample(range(5), 5))
        items = [
            Item(
                (rng.randint(0, 2), rng.randint(1, 6)),
                count,
                frozenset(b for b in range(3) if rng.random() < 0.85),
                rng.randrange(2),
                tuple(sorted(itertools.islice(places, count))),
            )
            for count in counts
        ]
        limits = [Limit(rng.randint(0, 8), tuple(rng.randint(0, 4) for _ in bins)) for _ in range(rng.randrange(3))]

        fills = pack(items, bins, limits)

        found = rank(items, served(fills, items, bins, limits), cost(fills, bins))
        assert found == brute_force(items, bins, limits), seed


def test_pods_of_one_shape_get_the_cheapest_of_all_mixes_of_nodes():
    for seed in range(200):
        rng = random.Random(seed)
        bins = [Bin((rng.randint(1, 20),), rng.choice((0, 2, 3, 5, 7, 11)), rng.randint(0, 6)) for _ in range(4)]
        items = [Item((2,), rng.randint(1, 50), frozenset(range(4)))]
        mixes = [list(zip(mix, bins, strict=True)) for mix in itertools.product(*(range(e.limit + 1) for e in bins))]
        best = min(
            (-min(items[0].count, sum(n * (e.capacity[0] // 2) for n, e in mix)), sum(n * e.price for n, e in mix))
            for mix in mixes
        )

        fills = pack(items, bins)

        assert (-served(fills, items, bins)[0], cost(fills, bins)) == best, seed


@pytest.mark.parametrize(("shapes", "most", "paid"), [(12, 8, 0), (30, 5, 6), (20, 40, 150), (300, 2, 3)])
@pytest.mark.parametrize("priorities", [1, 3, 100])
def test_no_limit_is_crossed_and_nothing_that_could_be_served_is_left_out(shapes, most, paid, priorities):
    rng = random.Random(shapes + priorities)
    bins = catalogue(limit=8, slices=2)
    bins += [Bin((1, rng.randint(1000, 9000), rng.randint(GIB, 40 * GIB)), 0, rng.randint(1, 2)) for _ in range(paid)]
    items = demand(rng, shapes, most, bins, priorities)
    dollars = Limit(25.0, tuple(each.price for each in bins))

    fills = pack(items, bins, [dollars])

    counts = served(fills, items, bins, [dollars])
    used = Counter(fill.bin for fill in fills for _ in range(fill.times))
    still_allowed = [e for b, e in enumerate(bins) if used[b] < e.limit and cost(fills, bins) + e.price <= 25]
    left_out = [item for item, count in zip(items, counts, strict=True) if count < item.count]
    assert not any(all(map(int.__le__, item.size, each.capacity)) for item in left_out for each in still_allowed)


def test_one_large_pod_of_high_priority_is_served_before_many_small_ones():
    bins, everywhere = catalogue(), frozenset(range(5))
    items = [Item((1, 1000 + n, GIB), 10, everywhere) for n in range(10)] + [Item((8, 1000, GIB), 1, everywhere, 1)]
    dollars = Limit(8.9, tuple(each.price for each in bins))

    counts = served(pack(items, bins, [dollars]), items, bins, [dollars])

    assert (counts[-1], sum(counts[:-1])) == (1, 2)


def test_a_limit_that_is_met_exactly_is_not_lost_to_rounding():
    fills = pack([Item((1,), 5, frozenset({0}))], [Bin((1,), 0.1, 9)], [Limit(0.3, (0.1,))])

    assert fills == [(0, ((0, 1),), 3)]


def test_an_item_that_fits_no_bin_is_left_out():
    items = [Item((9,), 1, frozenset({0})), Item((1,), 1, frozenset()), Item((1,), 1, frozenset({0}))]

    assert pack(items, [Bin((4,), 1, 9)]) == [(0, ((2, 1),), 1)]
    assert pack(items, []) == pack([], []) == []


def test_pods_that_were_cut_from_whole_nodes_are_put_together_again():
    rng, sizes = random.Random(1), Counter()
    for _ in range(12):
        first, second = rng.randint(20, 45), rng.randint(20, 35)
        for size in (first, second, 100 - first - second):
            sizes[size] += 10
    items, bins = [Item((size,), count, frozenset({0})) for size, count in sizes.items()], [Bin((100,), 1, 999)]

    fills = pack(items, bins)

    assert served(fills, items, bins) == list(sizes.values())
    assert cost(fills, bins) <= 121


def test_thousands_of_different_pods_are_all_served_and_share_nodes():
    bins = catalogue(slices=4)
    items = demand(random.Random(2), 2000, 1, bins)
    alone = sum(min(e.price for e in bins if all(map(int.__le__, item.size, e.capacity))) for item in items)

    fills = pack(items, bins)

    assert served(fills, items, bins) == [1] * 2000
    assert cost(fills, bins) < 0.8 * alone


@pytest.mark.parametrize("seed", range(6))
def test_planning_again_for_the_nodes_that_were_bought_buys_nothing(seed):
    bins = catalogue(slices=4)
    items = demand(random.Random(seed), 15, 8, bins)
    bought = Counter(fill.bin for fill in pack(items, bins) for _ in range(fill.times))
    later = [Bin(bins[b].capacity, 0, count) for b, count in bought.items()]
    later += [Bin(each.capacity, each.price, each.limit - bought[b]) for b, each in enumerate(bins)]
    items = [Item(item.size, item.count, frozenset(range(len(later)))) for item in items]

    fills = pack(items, later)

    assert served(fills, items, later) == [item.count for item in items]
    assert cost(fills, later) == 0
