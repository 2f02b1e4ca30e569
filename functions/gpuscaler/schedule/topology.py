"""The filters that depend on where other pods are: pod affinity and anti-affinity both ways, and topology spread.

Counts by domain are made when a term is first asked about, and kept up as pods are placed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from gpuscaler.model.constraints import Labels, PodTerm, Spread
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.pod import Pod, PodRequirements
from gpuscaler.model.reason import Reason
from gpuscaler.model.why import Why
from gpuscaler.schedule.filters import NodeInfo, in_every_variant, why_unselected, why_untolerated

Identity: TypeAlias = tuple[str, FrozenDict[str]]
"""A pod's namespace, and those of its labels that some term looks at."""


@dataclass(slots=True)
class _Skew:
    """The matching pods in each domain that one spread constraint considers."""

    spread: Spread
    requirements: PodRequirements
    counts: dict[str, int] = field(default_factory=dict)
    least: int | None = None

    def add(self, node_info: NodeInfo, pods: int) -> None:
        labels, requirements, spread = node_info.variants[node_info.likely], self.requirements, self.spread
        if (
            any(each.term.key not in labels for each in requirements.spread)
            or (spread.honours_affinity and why_unselected(requirements, node_info.name, labels))
            or (spread.honours_taints and why_untolerated(requirements, node_info.taints))
        ):
            return
        domain = labels[spread.term.key]
        self.counts[domain], self.least = self.counts.get(domain, 0) + pods, None

    def with_one_more_in(self, domain: str, itself: bool) -> int:
        if self.least is None:
            self.least = min(self.counts.values(), default=0)
        few = len(self.counts) + (domain not in self.counts) < self.spread.min_domains
        return self.counts.get(domain, 0) + itself - (0 if few or domain not in self.counts else self.least)


class Topology:
    def __init__(self, pods: Iterable[Pod], namespaces: Mapping[str, Labels]) -> None:
        """`pods` are all that may be placed or asked about."""
        terms = {
            term
            for requirements in {id(pod.requirements): pod.requirements for pod in pods}.values()
            for term in requirements.terms
        }
        self._keys = {each.key for term in terms for each in term.selector or ()}
        self._active = bool(terms)
        self._namespaces = namespaces
        self._node_infos: dict[str, NodeInfo] = {}
        self._placed: dict[Identity, list[tuple[NodeInfo, bool]]] = defaultdict(list)
        self._near: dict[tuple[tuple[PodTerm, ...], str, bool], Counter[str]] = {}
        self._skews: dict[tuple[Spread, PodRequirements], _Skew] = {}
        self._repelling: dict[PodTerm, set[str]] = defaultdict(set)
        self._repelled_by: dict[Identity, list[PodTerm]] = {}
        self._matches: dict[tuple[PodTerm, Identity], bool] = {}

    def fork(self) -> "Topology":
        """A copy on which to try placements."""
        other = copy(self)
        if self._active:
            other._node_infos, other._repelled_by = dict(self._node_infos), {}
            other._placed = defaultdict(list, {key: list(places) for key, places in self._placed.items()})
            other._near = {key: counts.copy() for key, counts in self._near.items()}
            other._skews = {key: replace(skew, counts=dict(skew.counts)) for key, skew in self._skews.items()}
            other._repelling = defaultdict(set, {term: set(domains) for term, domains in self._repelling.items()})
        return other

    def identity(self, pod: Pod) -> Identity | None:
        """None where no pod's place depends on another's."""
        if not self._active:
            return None
        return pod.namespace, FrozenDict({key: value for key, value in pod.labels.items() if key in self._keys})

    def matches(self, term: PodTerm, identity: Identity) -> bool:
        if (found := self._matches.get((term, identity))) is None:
            namespace, labels = identity
            about = self._namespaces.get(namespace) or {"kubernetes.io/metadata.name": namespace}
            found = self._matches[term, identity] = term.matches(namespace, about, labels)
        return found

    def add_node(self, node_info: NodeInfo) -> None:
        if self._active and self._node_infos.setdefault(node_info.name, node_info) is node_info:
            for skew in self._skews.values():
                skew.add(node_info, 0)

    def place(self, pod: Pod, node_info: NodeInfo) -> None:
        if (identity := self.identity(pod)) is None:
            return
        self._placed[identity].append((node_info, pod.deleting))
        for (terms, key, surely), counts in self._near.items():
            if all(self.matches(term, identity) for term in terms):
                counts.update(_occupied(node_info, key, surely))
        for skew in self._skews.values():
            if not pod.deleting and skew.spread.term.selector and self.matches(skew.spread.term, identity):
                skew.add(node_info, 1)
        for term in pod.requirements.anti_affinity:
            if term not in self._repelling:
                self._repelled_by.clear()
            self._repelling[term] |= node_info.domains(term.key)

    def why_not(self, pod: Pod, node_info: NodeInfo) -> Why | None:
        """The message continues "the node ..."."""
        if (identity := self.identity(pod)) is None:
            return None
        return in_every_variant(
            node_info,
            lambda labels: (
                self._why_repelled(pod.requirements, identity, node_info, labels)
                or self._why_alone(pod.requirements, identity, node_info, labels)
            ),
        ) or self._why_skewed(pod.requirements, identity, node_info.variants[node_info.likely])

    def _why_repelled(
        self, requirements: PodRequirements, identity: Identity, node_info: NodeInfo, labels: Labels
    ) -> Why | None:
        for term in requirements.anti_affinity:
            if term.key in labels and (
                labels[term.key] in self._count((term,), term.key, surely=False) or self._has_daemon(node_info, (term,))
            ):
                return Why(
                    Reason.POD_ANTI_AFFINITY, f"shares its {term.key} with a pod that the pod must avoid ({term})"
                )
        if identity not in self._repelled_by:
            self._repelled_by[identity] = [term for term in self._repelling if self.matches(term, identity)]
        for term in self._repelled_by[identity]:
            if labels.get(term.key) in self._repelling[term]:
                return Why(
                    Reason.POD_ANTI_AFFINITY, f"shares its {term.key} with a pod that must avoid this one ({term})"
                )
        return None

    def _why_alone(
        self, requirements: PodRequirements, identity: Identity, node_info: NodeInfo, labels: Labels
    ) -> Why | None:
        near = {term: self._count(requirements.affinity, term.key, surely=True) for term in requirements.affinity}
        # The first pod of a set that only wants its own kind may go anywhere.
        is_first = not any(near.values()) and all(self.matches(term, identity) for term in requirements.affinity)
        is_first |= bool(near) and self._has_daemon(node_info, requirements.affinity)
        for term, counts in near.items():
            if term.key not in labels or not (is_first or labels[term.key] in counts or f"?{node_info.name}" in counts):
                return Why(Reason.POD_AFFINITY, f"shares its {term.key} with no pod that the pod must be near ({term})")
        return None

    def _why_skewed(self, requirements: PodRequirements, identity: Identity, labels: Labels) -> Why | None:
        for spread in requirements.spread:
            key = spread.term.key
            if key not in labels:
                return Why(Reason.TOPOLOGY_SPREAD, f"lacks the label {key}, over which the pod must spread")
            if (
                self._skew(spread, requirements).with_one_more_in(labels[key], self.matches(spread.term, identity))
                > spread.max_skew
            ):
                return Why(
                    Reason.TOPOLOGY_SPREAD,
                    f"is in {labels[key]}, where one more would pass a maxSkew of {spread.max_skew}",
                )
        return None

    def _has_daemon(self, node_info: NodeInfo, terms: tuple[PodTerm, ...]) -> bool:
        return any(all(self.matches(term, (pod.namespace, pod.labels)) for term in terms) for pod in node_info.daemons)

    def _count(self, terms: tuple[PodTerm, ...], key: str, surely: bool) -> Counter[str]:
        if (terms, key, surely) not in self._near:
            self._near[terms, key, surely] = Counter(
                domain
                for identity, places in self._placed.items()
                if all(self.matches(term, identity) for term in terms)
                for node_info, _ in places
                for domain in _occupied(node_info, key, surely)
            )
        return self._near[terms, key, surely]

    def _skew(self, spread: Spread, requirements: PodRequirements) -> _Skew:
        if (skew := self._skews.get((spread, requirements))) is None:
            skew = self._skews[spread, requirements] = _Skew(spread, requirements)
            for node_info in self._node_infos.values():
                skew.add(node_info, 0)
            for identity, places in self._placed.items() if spread.term.selector else ():
                for node_info, deleting in places if self.matches(spread.term, identity) else ():
                    skew.add(node_info, not deleting)
        return skew


def _occupied(node_info: NodeInfo, key: str, surely: bool) -> set[str]:
    """Where a pod on this host is. While EC2 has yet to pick, it may be in any of them, and is surely only here."""
    domains = node_info.domains(key)
    return {f"?{node_info.name}"} if surely and len(domains) > 1 else domains
