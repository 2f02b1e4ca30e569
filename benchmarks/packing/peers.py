"""Models of how Karpenter 1.14 and Cluster Autoscaler 1.36 pack a burst, written from their source. Neither is run."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

from gpuscaler.binpack.problem import Bin
from gpuscaler.simulate.offers import Offer, Size, fits

_CPU, _MEMORY = 1, 2


def bins_of(offers: Sequence[Offer]) -> dict[Bin, Offer]:
    """Return the offers as the solver and the peers' models see them: with the same room and prices."""
    return {Bin(offer.room, offer.price, offer.group.maximum): offer for offer in offers}


@dataclass
class _Claim:
    used: Size
    types: Sequence[Bin]
    pods: int = 0

    def admit(self, size: Size) -> bool:
        used = tuple(map(add, self.used, size))
        if types := [bin_type for bin_type in self.types if fits(used, bin_type.capacity)]:
            self.used, self.types, self.pods = used, types, self.pods + 1
        return bool(types)


def karpenter(pods: Sequence[Size], *pools: Sequence[Bin]) -> list[Bin]:
    """Put each pod on the emptiest planned node for which any type still fits, or on a new node of the first pool.

    Each node is then bought as the cheapest of the types that are left to it.
    """
    claims: list[_Claim] = []
    for size in sorted(pods, key=lambda size: (-size[_CPU], -size[_MEMORY])):
        claims.sort(key=lambda claim: claim.pods)
        if not any(claim.admit(size) for claim in claims):
            fresh = (_Claim((0,) * len(size), pool) for pool in pools)
            claims.append(next(claim for claim in fresh if claim.admit(size)))
    return [min(claim.types, key=lambda bin_type: bin_type.price) for claim in claims]


def cluster_autoscaler(pods: Sequence[Size], groups: Sequence[Bin], rng: random.Random) -> list[Bin]:
    """Pack what fits into each group, over and over, and each time grow the group that wastes least CPU and memory.

    Groups that waste the same are chosen between at random, whatever they cost.
    """
    bought: list[Bin] = []
    while pods:
        options = []
        for group in groups:
            if nodes := _first_fit([size for size in pods if fits(size, group.capacity)], group.capacity):
                used = sum(sum(node[d] for node in nodes) / (len(nodes) * group.capacity[d]) for d in (_CPU, _MEMORY))
                options.append((2 - used, len(nodes), group))
        _, count, chosen = min(rng.sample(options, len(options)), key=lambda option: option[0])
        bought += [chosen] * count
        pods = [size for size in pods if not fits(size, chosen.capacity)]
    return bought


def _first_fit(pods: Sequence[Size], room: Size) -> list[Size]:
    nodes: list[Size] = []
    for size in sorted(pods, key=lambda size: -size[_CPU] / room[_CPU] - size[_MEMORY] / room[_MEMORY]):
        for index, used in enumerate(nodes):
            if fits(more := tuple(map(add, used, size)), room):
                nodes[index] = more
                break
        else:
            nodes.append(size)
    return nodes
