"""A bill that no policy can get under."""

from collections import defaultdict
from collections.abc import Sequence

from benchmarks.packing.solver import new_highs
from gpuscaler.simulate.offers import Offer, Size, fits
from gpuscaler.simulate.world import HOUR, TracePod


def lower_bound(pods: Sequence[TracePod], offers: Sequence[Offer]) -> float:
    """Return the cost of the cheapest node-hours that hold the pod-hours, if a pod could run at any time on any type
    that it fits.
    """
    hours: dict[Size, float] = defaultdict(float)
    for pod in pods:
        hours[pod.size] += pod.job.duration / HOUR
    highs = new_highs()
    shares = {(size, offer): highs.addVariable() for size in hours for offer in offers if fits(size, offer.room)}
    for size, total in hours.items():
        highs.addConstr(sum(shares[size, offer] for offer in offers if (size, offer) in shares) == total)
    for offer in offers:
        bought = highs.addVariable(obj=offer.price)
        for dimension, room in enumerate(offer.room):
            used = (share * (size[dimension] / room) for (size, holder), share in shares.items() if holder is offer)
            highs.addConstr(sum(used) - bought <= 0)
    highs.run()
    return float(highs.getObjectiveValue())
