"""A cheap fleet for a set of items: fill the bin that gives the most for its price, and repeat."""

from collections.abc import Sequence

from gpuscaler.schedule.problem import Bin, Fill, Item


def pack(items: Sequence[Item], bins: Sequence[Bin]) -> list[Fill]:
    left, room = [item.count for item in items], [each.limit for each in bins]
    worth = [
        min((max(bins[b].price, 1e-3) / max(1, _holds(bins[b].capacity, item.size)) for b in item.bins), default=0.0)
        for item in items
    ]
    order = sorted(range(len(items)), key=lambda index: -worth[index])
    fills: list[Fill] = []
    while True:
        options = []
        for index, each in enumerate(bins):
            free, contents = list(each.capacity), []
            for i in order if room[index] else ():
                if index in items[i].bins and (count := min(left[i], _holds(free, items[i].size))):
                    contents.append((i, count))
                    free = [have - count * need for have, need in zip(free, items[i].size, strict=True)]
            if contents:
                options.append((each.price / sum(worth[i] * count for i, count in contents), index, tuple(contents)))
        if not options:
            return fills
        _, index, chosen = min(options)
        times = min(room[index], *(left[i] // count for i, count in chosen))
        room[index] -= times
        for i, count in chosen:
            left[i] -= count * times
        fills.append(Fill(index, chosen, times))


def _holds(capacity: Sequence[int], size: Sequence[int]) -> int:
    return max(0, min(have // need for have, need in zip(capacity, size, strict=True) if need))
