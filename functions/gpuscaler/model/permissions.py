"""All that the two functions may do, in AWS and in the cluster. Their policies and the RBAC manifest come from here.

A dry run has the same rights as a live one, so that going live is one change to the settings and cannot be half done.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from gpuscaler.model.settings import Settings
from gpuscaler.model.well_known import NAMESPACE

Function = Literal["reconcile", "watch"]

USUAL_CONFIG_MAPS = (
    *("nvidia-device-plugin-configs", "nvdp-nvidia-device-plugin-configs"),
    *("time-slicing-config", "time-slicing-config-all", "default-mig-parted-config", "custom-mig-config"),
)
"""The names that NVIDIA's charts and guides give to the device plugin's and the MIG manager's configuration."""


class On(Enum):
    """What an AWS action is limited to."""

    ANYTHING = auto()
    """For reads that IAM cannot limit to a resource."""
    SCALE_GROUPS = auto()
    TEMPLATE_TAGS = auto()
    OUR_INSTANCES = auto()
    INSTANCE_TAG = auto()
    QUOTAS = auto()
    NODE_GROUPS = auto()
    """Granted only on EKS."""
    EKS_CLUSTER = auto()
    """Granted only on EKS."""
    KUBECONFIG_SECRET = auto()
    """Granted only with `kubeconfigSecret`."""
    QUEUE = auto()
    DEAD_LETTERS = auto()
    RECORDINGS = auto()
    OWN_LOGS = auto()


_BOTH = {
    "autoscaling:DescribeAutoScalingGroups": On.ANYTHING,
    "eks:DescribeCluster": On.EKS_CLUSTER,
    "secretsmanager:GetSecretValue": On.KUBECONFIG_SECRET,
    "logs:CreateLogStream": On.OWN_LOGS,
    "logs:PutLogEvents": On.OWN_LOGS,
}

AWS_ACTIONS: dict[str, dict[str, On]] = {
    "reconcile": {
        **_BOTH,
        "autoscaling:DescribeInstanceRefreshes": On.ANYTHING,
        "autoscaling:DescribeScalingActivities": On.ANYTHING,
        "autoscaling:DescribeWarmPool": On.ANYTHING,
        "ec2:DescribeCapacityReservations": On.ANYTHING,
        "ec2:DescribeInstances": On.ANYTHING,
        "ec2:DescribeInstanceStatus": On.ANYTHING,
        "ec2:DescribeInstanceTypeOfferings": On.ANYTHING,
        "ec2:DescribeInstanceTypes": On.ANYTHING,
        "ec2:DescribeLaunchTemplateVersions": On.ANYTHING,
        "ec2:DescribeSpotInstanceRequests": On.ANYTHING,
        "ec2:DescribeSpotPriceHistory": On.ANYTHING,
        "pricing:GetProducts": On.ANYTHING,
        "servicequotas:GetServiceQuota": On.QUOTAS,
        "eks:DescribeNodegroup": On.NODE_GROUPS,
        "autoscaling:SetDesiredCapacity": On.SCALE_GROUPS,
        "autoscaling:SetInstanceProtection": On.SCALE_GROUPS,
        "autoscaling:TerminateInstanceInAutoScalingGroup": On.SCALE_GROUPS,
        "autoscaling:EnterStandby": On.SCALE_GROUPS,
        "autoscaling:ExitStandby": On.SCALE_GROUPS,
        "autoscaling:CreateOrUpdateTags": On.TEMPLATE_TAGS,
        "autoscaling:DeleteTags": On.TEMPLATE_TAGS,
        "ec2:StartInstances": On.OUR_INSTANCES,
        "ec2:StopInstances": On.OUR_INSTANCES,
        "ec2:CreateTags": On.INSTANCE_TAG,
        "sqs:ChangeMessageVisibility": On.QUEUE,
        "sqs:DeleteMessage": On.QUEUE,
        "sqs:GetQueueAttributes": On.QUEUE,
        "sqs:ReceiveMessage": On.QUEUE,
        "sqs:SendMessage": On.DEAD_LETTERS,
        "s3:PutObject": On.RECORDINGS,
    },
    "watch": {**_BOTH, "sqs:SendMessage": On.QUEUE},
}
"""By function, each IAM action and what it is limited to."""


@dataclass(frozen=True, order=True)
class Right:
    function: Function
    verb: str
    api_group: str
    resource: str
    """As RBAC writes it, so with any subresource: `pods/eviction`."""
    namespace: str = ""
    """Empty for all."""
    name: str = ""
    """Empty for all."""


def kubernetes_group(function: str) -> str:
    """The group to which the manifest binds a function's rights."""
    return f"gpuscaler:{function}"


def cluster_rights(settings: Settings) -> list[Right]:
    watching = (Right("watch", verb, "", resource) for resource in ("nodes", "pods") for verb in ("list", "watch"))
    return list(dict.fromkeys((*watching, *_reading(), *_changing(), *_config_maps(settings))))


def _reading() -> Iterator[Right]:
    for resource in ("namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods"):
        yield Right("reconcile", "list", "", resource)
    yield Right("reconcile", "list", "apps", "daemonsets")
    yield Right("reconcile", "list", "policy", "poddisruptionbudgets")
    yield Right("reconcile", "list", "storage.k8s.io", "storageclasses")
    yield Right("reconcile", "list", "scheduling.x-k8s.io", "podgroups")
    for resource in ("podgroups", "queues"):
        yield Right("reconcile", "list", "scheduling.volcano.sh", resource)


def _changing() -> Iterator[Right]:
    for verb in ("get", "patch", "delete"):
        yield Right("reconcile", verb, "", "nodes")
    yield Right("reconcile", "delete", "", "pods")
    yield Right("reconcile", "create", "", "pods/eviction")
    yield Right("reconcile", "create", "", "events")


def _config_maps(settings: Settings) -> Iterator[Right]:
    yield Right("reconcile", "create", "", "configmaps", NAMESPACE)  # Kubernetes cannot limit create to a name.
    for name in ("state", "state-dry-run"):
        for verb in ("get", "update"):
            yield Right("reconcile", verb, "", "configmaps", NAMESPACE, name)
    yield Right("reconcile", "list", "", "configmaps", name="cluster-autoscaler-status")
    for name in USUAL_CONFIG_MAPS:
        yield Right("reconcile", "get", "", "configmaps", name=name)
    for key in settings.config_maps:
        yield Right("reconcile", "get", "", "configmaps", *key.split("/"))
