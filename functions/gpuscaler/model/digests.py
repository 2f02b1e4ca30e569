"""Digests that are stored in the state ConfigMap.

Each hashes JSON that is spelled out here, so that a renamed class or a new field leaves it as it is.
"""

import json
from collections.abc import Sequence
from hashlib import blake2b

from gpuscaler.model.addons import ConfigMap, DaemonSet
from gpuscaler.model.constraints import NodeTerm, PodTerm, Selector
from gpuscaler.model.dra import PodClaim
from gpuscaler.model.pod import PodRequirements

PLUGINS_VERSION = "2:"


def digest(value: object, size: int) -> str:
    """Hash a JSON value to `size` bytes, in hexadecimal."""
    return blake2b(json.dumps(value, separators=(",", ":"), sort_keys=True).encode(), digest_size=size).hexdigest()


def pod_class_digest(requirements: PodRequirements, priority: int) -> str:
    return digest([_requirements(requirements), priority], 5)


def plugins_digest(daemon_sets: Sequence[DaemonSet], config_maps: Sequence[ConfigMap]) -> str:
    plugins = [
        [
            daemon_set.key,
            _requirements(daemon_set.requirements),
            [source.config_map, source.fixed_key, source.node_label, source.default_key],
            [source.fallbacks, source.mig_strategy, source.version],
            *daemon_set.dra_drivers,
        ]
        for daemon_set in daemon_sets
        for source in (daemon_set.source,)
    ]
    return PLUGINS_VERSION + digest([plugins, [[config_map.key, config_map.data] for config_map in config_maps]], 5)


def _requirements(requirements: PodRequirements) -> list[object]:
    return [
        requirements.requests,
        requirements.most_to_a_container,
        _selector(requirements.node_selector),
        _node_terms(requirements.node_affinity),
        [
            [toleration.key, toleration.operator, toleration.value, toleration.effect]
            for toleration in requirements.tolerations
        ],
        [[port.number, port.protocol, port.address] for port in requirements.ports],
        [_pod_term(term) for term in requirements.affinity],
        [_pod_term(term) for term in requirements.anti_affinity],
        [
            [
                _pod_term(spread.term),
                spread.max_skew,
                spread.min_domains,
                spread.honours_affinity,
                spread.honours_taints,
            ]
            for spread in requirements.spread
        ],
        [_node_terms(terms) for terms in requirements.volumes],
        *map(_claim, requirements.device_claims),
    ]


def _claim(claim: PodClaim) -> object:
    requests = [[[one.selectors, one.count, one.admin] for one in each] for each in claim.spec.requests]
    return [claim.key, requests, [[each.attribute, each.requests] for each in claim.spec.constraints]]


def _selector(selector: Selector | None) -> object:
    return (
        None
        if selector is None
        else [[requirement.key, requirement.operator, requirement.values] for requirement in selector]
    )


def _node_terms(terms: Sequence[NodeTerm] | None) -> object:
    return None if terms is None else [[_selector(term.labels), _selector(term.fields)] for term in terms]


def _pod_term(term: PodTerm) -> object:
    return [_selector(term.selector), term.key, term.namespaces, _selector(term.namespace_selector)]
