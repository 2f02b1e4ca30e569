"""Generate the RBAC manifest that grants the functions their rights in the cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from gpuscaler.kube.rights import Right, cluster_rights
from gpuscaler.model.settings import Settings
from gpuscaler.model.well_known import NAMESPACE, kubernetes_group

_RBAC = "rbac.authorization.k8s.io"
_HEADING = "# What gpuscaler's two functions may do in the cluster. Generated from its settings.\n"


def manifest(settings: Settings) -> str:
    by_role: dict[tuple[str, str], list[Right]] = defaultdict(list)
    for right in cluster_rights(settings):
        by_role[right.namespace, right.function].append(right)
    objects = [{"apiVersion": "v1", "kind": "Namespace", "metadata": _metadata(NAMESPACE)}]
    for (namespace, function), rights in sorted(by_role.items()):
        objects += _role_and_binding(kubernetes_group(function), namespace, rights)
    return _HEADING + yaml.safe_dump_all(objects, sort_keys=False, default_flow_style=None, width=120)


def _metadata(name: str, namespace: str = "") -> dict[str, Any]:
    place = {"namespace": namespace} if namespace else {}
    return {"name": name, **place, "labels": {"app.kubernetes.io/name": "gpuscaler"}}


def _role_and_binding(group: str, namespace: str, rights: Iterable[Right]) -> Iterator[dict[str, Any]]:
    kind = "Role" if namespace else "ClusterRole"
    yield {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": _metadata(group, namespace), "rules": _rules(rights)}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": f"{kind}Binding",
        "metadata": _metadata(group, namespace),
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": group},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": group}],
    }


def _rules(rights: Iterable[Right]) -> list[dict[str, list[str]]]:
    """Group rights into rules. A rule grants every verb on every name, so only names with equal verbs share one."""
    verbs_on: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for right in rights:
        verbs_on[right.api_group, right.resource, right.name].append(right.verb)
    rules: dict[object, dict[str, list[str]]] = {}
    for (api_group, resource, name), verbs in sorted(verbs_on.items()):
        rule = {"apiGroups": [api_group], "resources": [resource], "verbs": verbs}
        rule = rules.setdefault((api_group, resource, bool(name), *verbs), rule)
        if name:
            rule.setdefault("resourceNames", []).append(name)
    return list(rules.values())
