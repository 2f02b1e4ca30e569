"""Reconcile pods with the ResourceClaims that were listed a moment after them.

Between the two lists, a waiting pod may have had its claim made and allocated. Unless the two are matched, the pod
would seem to need one more device than it has, and a node would be launched for it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuscaler.kube.dra import DeviceId, ParsedClaim
from gpuscaler.model.pod import Pod


def with_fresh_claims(pods: tuple[Pod, ...], claims: Sequence[ParsedClaim]) -> tuple[Pod, ...]:
    """Return the pods, each naming the claims that have been made for it but that its status does not name yet."""
    made = {(each.owner, each.entry): each.claim.key.partition("/")[2] for each in claims if each.owner and each.entry}

    def completed(pod: Pod) -> Pod:
        # The sources line up with the entries, unless the status has dropped one. It then names all the others.
        if all(source.claim for source in pod.claim_sources) or len(pod.claim_sources) != len(pod.resource_claims):
            return pod
        sources = (
            replace(source, claim=source.claim or made.get((pod.uid, entry), ""))
            for entry, source in zip(pod.resource_claims, pod.claim_sources, strict=True)
        )
        return replace(pod, claim_sources=tuple(sources))

    return tuple(map(completed, pods)) if made else pods


def held_devices(pods: Iterable[Pod], claims: Sequence[ParsedClaim]) -> Iterator[DeviceId]:
    """Yield the allocated devices, less those for the extended resources of pods that are still planned for."""
    waiting = {pod.uid for pod in pods if not pod.node and pod.uid} if claims else set()
    for each in claims:
        if each.entry or each.owner not in waiting:
            yield from each.held
