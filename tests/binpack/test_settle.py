import random
from dataclasses import replace

import pytest

from gpuscaler.binpack.joining import Joining
from gpuscaler.binpack.pack import pack
from gpuscaler.binpack.problem import Bin, Item, Limit
from gpuscaler.binpack.task import Effort, PackingTask
from tests.binpack.test_pack import catalogue, cost, demand, served

BOTH = frozenset({0, 1})
SMALL_AND_LARGE = [Bin((1, 4), 1.0, 9), Bin((1, 8), 1.2, 9)]


def bought(fills):
    return sorted(fill.bin for fill in fills for _ in range(fill.times))


def queue_of(*sizes, priorities=(0, 0)):
    return [Item((1, size), 1, BOTH, priorities[place], (place,)) for place, size in enumerate(sizes)]


def test_a_small_pod_that_would_take_a_large_pods_node_gets_a_large_one_too():
    items = queue_of(3, 7)

    assert bought(pack(items, SMALL_AND_LARGE)) == [0, 1]
    assert bought(pack(items, SMALL_AND_LARGE, as_scheduled=True)) == [1, 1]


@pytest.mark.parametrize("items", [queue_of(7, 3), queue_of(3, 7, priorities=(0, 1))], ids=["older", "higher"])
def test_nothing_is_added_if_the_large_pod_is_first_in_the_queue(items):
    assert bought(pack(items, SMALL_AND_LARGE, as_scheduled=True)) == [0, 1]


def test_nothing_is_added_if_it_costs_more_than_the_second_round():
    assert bought(pack(queue_of(3, 7), [Bin((1, 4), 1.0, 9), Bin((1, 8), 9.0, 9)], as_scheduled=True)) == [0, 1]


def test_nothing_is_added_beyond_a_limit():
    assert bought(pack(queue_of(3, 7), SMALL_AND_LARGE, [Limit(2.3, (1.0, 1.2))], as_scheduled=True)) == [0, 1]


@pytest.mark.parametrize("seed", range(12))
def test_the_same_items_are_served_within_every_limit(seed):
    rng = random.Random(seed)
    bins = [*catalogue(limit=rng.randint(2, 9)), replace(catalogue()[2], price=0, limit=seed % 3)]
    items = [replace(item, bins=item.bins - {rng.randrange(3)}) for item in demand(rng, 4, 3, bins, priorities=2)]
    limits = [Limit(cost(pack(items, bins), bins) + rng.random(), tuple(each.price for each in bins))]

    fills = pack(items, bins, limits, as_scheduled=True)

    assert served(fills, items, bins, limits) == served(pack(items, bins, limits), items, bins, limits)
    assert fills == pack(items, bins, limits, as_scheduled=True)


@pytest.mark.parametrize("seed", range(8))
def test_a_node_takes_what_a_scan_of_the_queue_would_give_it(seed):
    rng, bins = random.Random(seed), catalogue(slices=4)
    items = [replace(item, queue=(place,)) for place, item in enumerate(demand(rng, 30, 1, bins, priorities=2))]
    b, left = seed % len(bins), []
    free = bins[b].capacity
    for index in sorted(range(len(items)), key=lambda index: -items[index].priority):
        if min(after := tuple(map(int.__sub__, free, items[index].size))) >= 0:
            free = after
        else:
            left.append(index)
    joining = Joining(PackingTask(items, bins), Effort(0))

    assert list(joining.items_of(joining.join({b: 1}, order=0).left)) == left


def test_the_nodes_that_were_bought_are_enough_even_if_it_is_forgotten_what_for():
    bins = catalogue()
    items = demand(random.Random(4), 9, 3, bins)
    first = bought(pack(items, bins, as_scheduled=True))
    paid = [replace(bins[b], price=0, limit=first.count(b)) for b in sorted(set(first))]
    items = [replace(item, bins=frozenset(range(len(paid + bins)))) for item in items]

    assert cost(pack(items, paid + bins, as_scheduled=True), paid + bins) == 0
