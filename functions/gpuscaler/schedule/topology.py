"""The filters that depend on where other pods are: pod affinity and anti-affinity both ways, and topology spread.

Counts by domain are made when a term is first asked about, and kept up as pods are placed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from gpuscaler.model.constraints import Labels, PodTerm, Spread
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.pod import Needs, Pod
from gpuscaler.model.why import Why
from gpuscaler.schedule.fit import Host, in_every_variant, why_unselected, why_untolerated

Identity: TypeAlias = tuple[str, Frozen[str]]
"""A pod's namespace, and those of its labels that some term looks at."""


@dataclass(slots=True)
class _Skew:
    """The matching pods in each domain that one spread constraint considers."""

    spread: Spread
    needs: Needs
    counts: dict[str, int] = field(default_factory=dict)
    least: int | None = None

    def add(self, host: Host, pods: int) -> None:
        labels, needs, spread = host.variants[host.likely], self.needs, self.spread
        if (
            any(each.term.key not in labels for each in needs.spread)
            or (spread.honours_affinity and why_unselected(needs, host.name, labels))
            or (spread.honours_taints and why_untolerated(needs, host.taints))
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
        terms = {term for needs in {id(pod.needs): pod.needs for pod in pods}.values() for term in needs.terms}
        self._keys = {each.key for term in terms for each in term.selector or ()}
        self._active = bool(terms)
        self._namespaces = namespaces
        self._hosts: dict[str, Host] = {}
        self._placed: dict[Identity, list[tuple[Host, bool]]] = defaultdict(list)
        self._near: dict[tuple[tuple[PodTerm, ...], str, bool], Counter[str]] = {}
        self._skews: dict[tuple[Spread, Needs], _Skew] = {}
        self._repelling: dict[PodTerm, set[str]] = defaultdict(set)
        self._repelled_by: dict[Identity, list[PodTerm]] = {}
        self._matches: dict[tuple[PodTerm, Identity], bool] = {}

    def fork(self) -> "Topology":
        """A copy on which to try placements."""
        other = copy(self)
        if self._active:
            other._hosts, other._repelled_by = dict(self._hosts), {}
            other._placed = defaultdict(list, {key: list(places) for key, places in self._placed.items()})
            other._near = {key: counts.copy() for key, counts in self._near.items()}
            other._skews = {key: replace(skew, counts=dict(skew.counts)) for key, skew in self._skews.items()}
            other._repelling = defaultdict(set, {term: set(domains) for term, domains in self._repelling.items()})
        return other

    def identity(self, pod: Pod) -> Identity | None:
        """None where no pod's place depends on another's."""
        if not self._active:
            return None
        return pod.namespace, Frozen({key: value for key, value in pod.labels.items() if key in self._keys})

    def matches(self, term: PodTerm, identity: Identity) -> bool:
        if (found := self._matches.get((term, identity))) is None:
            namespace, labels = identity
            about = self._namespaces.get(namespace) or {"kubernetes.io/metadata.name": namespace}
            found = self._matches[term, identity] = term.matches(namespace, about, labels)
        return found

    def add_host(self, host: Host) -> None:
        if self._active and self._hosts.setdefault(host.name, host) is host:
            for skew in self._skews.values():
                skew.add(host, 0)

    def place(self, pod: Pod, host: Host) -> None:
        if (identity := self.identity(pod)) is None:
            return
        self._placed[identity].append((host, pod.deleting))
        for (terms, key, surely), counts in self._near.items():
            if all(self.matches(term, identity) for term in terms):
                counts.update(_occupied(host, key, surely))
        for skew in self._skews.values():
            if not pod.deleting and skew.spread.term.selector and self.matches(skew.spread.term, identity):
                skew.add(host, 1)
        for term in pod.needs.anti_affinity:
            if term not in self._repelling:
                self._repelled_by.clear()
            self._repelling[term] |= host.domains(term.key)

    def why_not(self, pod: Pod, host: Host) -> Why | None:
        """The message continues "the node ..."."""
        if (identity := self.identity(pod)) is None:
            return None
        return in_every_variant(
            host,
            lambda labels: (
                self._why_repelled(pod.needs, identity, host, labels)
                or self._why_alone(pod.needs, identity, host, labels)
            ),
        ) or self._why_skewed(pod.needs, identity, host.variants[host.likely])

    def _why_repelled(self, needs: Needs, identity: Identity, host: Host, labels: Labels) -> Why | None:
        for term in needs.anti_affinity:
            if term.key in labels and (
                labels[term.key] in self._count((term,), term.key, surely=False) or self._has_daemon(host, (term,))
            ):
                return Why("PodAntiAffinity", f"shares its {term.key} with a pod that the pod must avoid ({term})")
        if identity not in self._repelled_by:
            self._repelled_by[identity] = [term for term in self._repelling if self.matches(term, identity)]
        for term in self._repelled_by[identity]:
            if labels.get(term.key) in self._repelling[term]:
                return Why("PodAntiAffinity", f"shares its {term.key} with a pod that must avoid this one ({term})")
        return None

    def _why_alone(self, needs: Needs, identity: Identity, host: Host, labels: Labels) -> Why | None:
        near = {term: self._count(needs.affinity, term.key, surely=True) for term in needs.affinity}
        # The first pod of a set that only wants its own kind may go anywhere.
        is_first = not any(near.values()) and all(self.matches(term, identity) for term in needs.affinity)
        is_first |= bool(near) and self._has_daemon(host, needs.affinity)
        for term, counts in near.items():
            if term.key not in labels or not (is_first or labels[term.key] in counts or f"?{host.name}" in counts):
                return Why("PodAffinity", f"shares its {term.key} with no pod that the pod must be near ({term})")
        return None

    def _why_skewed(self, needs: Needs, identity: Identity, labels: Labels) -> Why | None:
        for spread in needs.spread:
            key = spread.term.key
            if key not in labels:
                return Why("TopologySpread", f"lacks the label {key}, over which the pod must spread")
            if (
                self._skew(spread, needs).with_one_more_in(labels[key], self.matches(spread.term, identity))
                > spread.max_skew
            ):
                return Why(
                    "TopologySpread", f"is in {labels[key]}, where one more would pass a maxSkew of {spread.max_skew}"
                )
        return None

    def _has_daemon(self, host: Host, terms: tuple[PodTerm, ...]) -> bool:
        return any(all(self.matches(term, (pod.namespace, pod.labels)) for term in terms) for pod in host.daemons)

    def _count(self, terms: tuple[PodTerm, ...], key: str, surely: bool) -> Counter[str]:
        if (terms, key, surely) not in self._near:
            self._near[terms, key, surely] = Counter(
                domain
                for identity, places in self._placed.items()
                if all(self.matches(term, identity) for term in terms)
                for host, _ in places
                for domain in _occupied(host, key, surely)
            )
        return self._near[terms, key, surely]

    def _skew(self, spread: Spread, needs: Needs) -> _Skew:
        if (skew := self._skews.get((spread, needs))) is None:
            skew = self._skews[spread, needs] = _Skew(spread, needs)
            for host in self._hosts.values():
                skew.add(host, 0)
            for identity, places in self._placed.items() if spread.term.selector else ():
                for host, deleting in places if self.matches(spread.term, identity) else ():
                    skew.add(host, not deleting)
        return skew


def _occupied(host: Host, key: str, surely: bool) -> set[str]:
    """Where a pod on this host is. While EC2 has yet to pick, it may be in any of them, and is surely only here."""
    domains = host.domains(key)
    return {f"?{host.name}"} if surely and len(domains) > 1 else domains
