"""Tell a manifest that may create pods, though its kind is not in the table, from one that creates none."""

import re
from difflib import get_close_matches
from typing import Any

from gpuscaler.kube.kinds import KINDS
from gpuscaler.kube.workloads import WORKLOAD_KINDS
from gpuscaler.model.resources import is_accelerator
from gpuscaler.parsing.fields import Json

_PODLESS_KINDS = {
    *("Service", "Secret", "ServiceAccount", "Endpoints", "Event", "LimitRange", "ResourceQuota", "PodTemplate"),
    *("ControllerRevision", "HorizontalPodAutoscaler", "PriorityClass", "RuntimeClass", "Role", "RoleBinding"),
    *("ClusterRole", "ClusterRoleBinding", "Ingress", "NetworkPolicy", "CustomResourceDefinition"),
    *(kind.name for kind in KINDS),
}
_PODLESS_GROUPS = (".k8s.io", "karpenter.sh", "karpenter.k8s.aws", "kueue.x-k8s.io", "nfd.k8s-sigs.io")
"""The endings of API groups that speak of containers or accelerators and run none."""
_WORKLOAD_GROUPS = {kind.api_group for kind in WORKLOAD_KINDS} | {"autoscaling", "trainer.kubeflow.org"}
_WORKLOAD_ENDINGS = ("Job", "Workflow", "PipelineRun", "TaskRun", "HelmRelease")
"""The endings of kinds that run pods, though their manifests may only refer to the templates."""
_SPELLINGS = {name.lower(): name for name in (*(kind.name for kind in WORKLOAD_KINDS), "HorizontalPodAutoscaler")}
_POD_KEY = re.compile(r"containers?|image|pod(template|spec)\w*|gpus?|accelerators?|replicas", re.IGNORECASE)


def why_not_understood(api_group: str, kind: str, manifest: Json) -> str:
    """Return the cause and the way out for a manifest that may be a workload, or an empty string."""
    is_read = any((row.api_group, row.name) == (api_group, kind) for row in KINDS)
    if is_read or api_group.endswith(_PODLESS_GROUPS) or (kind in _PODLESS_KINDS and "." not in api_group):
        return ""
    # A name that is much longer or shorter, such as LLMInferenceService, is another kind and no misspelling.
    alike = [name for name in _SPELLINGS if abs(len(name) - len(kind)) <= 2]
    if near := get_close_matches(kind.lower(), alike, 1, 0.84):
        if (spelling := _SPELLINGS[near[0]]) != kind:
            return f"its kind is not known; did you mean {spelling}?"
        known = next((row.api_group for row in WORKLOAD_KINDS if row.name == kind), "autoscaling")
        return f"only the {kind} of the API group {known or 'v1'} is known, and its apiVersion names {api_group}"
    if api_group in _WORKLOAD_GROUPS or kind.endswith(_WORKLOAD_ENDINGS) or _describes_pods(manifest.get("spec")):
        return "its kind is not understood; to plan its pods, write them as a Deployment or a Job"
    return ""


def _describes_pods(spec: Any) -> bool:
    values = [spec]
    for value in values:  # The list grows by what each value holds.
        if isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            if any(_POD_KEY.fullmatch(str(key)) or is_accelerator(str(key)) for key in value):
                return True
            values += value.values()
    return False
