"""Every AWS action that the functions may take, and on what. No other code adds to their roles."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from aws_cdk import Aws
from aws_cdk import aws_iam as iam

from gpuscaler.model.marks import CLUSTER_TAG, HEADING_TAG, MODE_TAG, OWN_TAGS_TAG, TEMPLATE_TAG
from gpuscaler_cdk.target import Target


class On(Enum):
    ANYTHING = auto()
    """For reads that IAM cannot limit to a resource."""
    SCALE_GROUPS = auto()
    OUR_INSTANCES = auto()
    INSTANCE_TAG = auto()
    TEMPLATE_TAGS = auto()
    NODE_GROUPS = auto()
    EKS_CLUSTER = auto()
    KUBECONFIG_SECRET = auto()
    QUEUE = auto()
    DEAD_LETTERS = auto()
    OWN_LOGS = auto()


_BOTH = {
    On.EKS_CLUSTER: ["eks:DescribeCluster"],
    On.KUBECONFIG_SECRET: ["secretsmanager:GetSecretValue"],
    On.OWN_LOGS: ["logs:CreateLogStream", "logs:PutLogEvents"],
}

ACTIONS = {
    "reconcile": {
        On.ANYTHING: [
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeScalingActivities",
            "autoscaling:DescribeWarmPool",
            "ec2:DescribeInstances",
            "ec2:DescribeInstanceTypeOfferings",
            "ec2:DescribeInstanceTypes",
            "ec2:DescribeLaunchTemplateVersions",
            "ec2:DescribeSpotPriceHistory",
            "pricing:GetProducts",
            "servicequotas:GetServiceQuota",
        ],
        On.SCALE_GROUPS: [
            "autoscaling:SetDesiredCapacity",
            "autoscaling:SetInstanceProtection",
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            "autoscaling:EnterStandby",
            "autoscaling:ExitStandby",
        ],
        On.OUR_INSTANCES: ["ec2:StartInstances", "ec2:StopInstances"],
        On.INSTANCE_TAG: ["ec2:CreateTags"],
        On.TEMPLATE_TAGS: ["autoscaling:CreateOrUpdateTags", "autoscaling:DeleteTags"],
        On.NODE_GROUPS: ["eks:DescribeNodegroup"],
        On.QUEUE: ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"],
        On.DEAD_LETTERS: ["sqs:SendMessage"],
        **_BOTH,
    },
    "watch": {
        On.ANYTHING: ["autoscaling:DescribeAutoScalingGroups"],
        On.QUEUE: ["sqs:SendMessage"],
        **_BOTH,
    },
}


def statements(
    function: str, target: Target, *, queue_arn: str, dead_letters_arn: str, logs_arn: str
) -> Iterator[iam.PolicyStatement]:
    resources = {
        On.ANYTHING: "*",
        On.SCALE_GROUPS: _arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/*"),
        On.TEMPLATE_TAGS: _arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/*"),
        On.NODE_GROUPS: _arn("eks", f"nodegroup/{target.cluster}/*") if target.is_on_eks else None,
        On.OUR_INSTANCES: _arn("ec2", "instance/*"),
        On.INSTANCE_TAG: _arn("ec2", "instance/*"),
        On.EKS_CLUSTER: _arn("eks", f"cluster/{target.cluster}") if target.is_on_eks else None,
        On.KUBECONFIG_SECRET: _secret_arn(target.kubeconfig_secret) if target.kubeconfig_secret else None,
        On.QUEUE: queue_arn,
        On.DEAD_LETTERS: dead_letters_arn,
        On.OWN_LOGS: logs_arn,
    }
    our_keys = {"ForAllValues:StringLike": {"aws:TagKeys": [TEMPLATE_TAG + "*", OWN_TAGS_TAG]}}
    our_instances: dict[str, Any] = {"StringEquals": {f"ec2:ResourceTag/{CLUSTER_TAG}": target.cluster}}
    conditions = {
        On.OUR_INSTANCES: our_instances,
        On.INSTANCE_TAG: our_instances | {"ForAllValues:StringEquals": {"aws:TagKeys": [HEADING_TAG]}},
        On.SCALE_GROUPS: _opted_in(target, "scale"),
        On.TEMPLATE_TAGS: _opted_in(target, ["assist", "scale"]) | our_keys,
    }
    for on, actions in ACTIONS[function].items():
        if resource := resources[on]:
            yield iam.PolicyStatement(actions=actions, resources=[resource], conditions=conditions.get(on))


def _opted_in(target: Target, mode: str | list[str]) -> dict[str, Any]:
    tags = {CLUSTER_TAG: target.cluster, MODE_TAG: mode}
    return {"StringEquals": {f"autoscaling:ResourceTag/{key}": value for key, value in tags.items()}}


def _secret_arn(secret: str) -> str:
    # Secrets Manager ends an ARN with six random characters; `-*` would also match `name-of-another`.
    return secret if secret.startswith("arn:") else _arn("secretsmanager", f"secret:{secret}-??????")


def _arn(service: str, resource: str) -> str:
    return f"arn:{Aws.PARTITION}:{service}:{Aws.REGION}:{Aws.ACCOUNT_ID}:{resource}"
