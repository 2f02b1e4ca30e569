"""The resources and conditions of every AWS action in `gpuscaler.model.permissions`."""

from collections.abc import Iterator
from typing import Any

from aws_cdk import Aws
from aws_cdk import aws_iam as iam

from gpuscaler.model.permissions import On, aws_actions
from gpuscaler.model.settings import Settings
from gpuscaler.model.well_known import CLUSTER_TAG, MODE_TAG, OWN_TAGS_TAG, STANDBY_PHASE_TAG, TEMPLATE_TAG
from gpuscaler_cdk.target import Target


def statements(
    function: str, settings: Settings, *, queue_arn: str, dead_letters_arn: str, recordings_arn: str, logs_arn: str
) -> Iterator[iam.PolicyStatement]:
    """Yield the statements of one function's policy."""
    target = Target.of(settings)
    resources: dict[On, str | list[str] | None] = {
        On.ANYTHING: "*",
        On.SCALE_GROUPS: _arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/*"),
        On.TEMPLATE_TAGS: _arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/*"),
        On.NODE_GROUPS: _arn("eks", f"nodegroup/{target.cluster}/*") if target.is_on_eks else None,
        On.OUR_INSTANCES: _arn("ec2", "instance/*"),
        On.INSTANCE_TAG: _arn("ec2", "instance/*"),
        On.EKS_CLUSTER: _arn("eks", f"cluster/{target.cluster}") if target.is_on_eks else None,
        On.KUBECONFIG_SECRET: _secret_arn(target.kubeconfig_secret) if target.kubeconfig_secret else None,
        On.QUOTAS: _arn("servicequotas", "ec2/*"),
        On.QUEUE: queue_arn,
        On.BOTH_QUEUES: [queue_arn, dead_letters_arn],
        On.RECORDINGS: recordings_arn,
        On.OWN_LOGS: logs_arn,
    }
    our_instances: dict[str, Any] = {"StringEquals": {f"ec2:ResourceTag/{CLUSTER_TAG}": target.cluster}}
    conditions = {
        On.OUR_INSTANCES: our_instances,
        On.INSTANCE_TAG: our_instances | _only_keys(STANDBY_PHASE_TAG),
        On.SCALE_GROUPS: _opted_in(target, "scale"),
        On.TEMPLATE_TAGS: _opted_in(target, ["assist", "scale"]) | _only_keys(TEMPLATE_TAG + "*", OWN_TAGS_TAG),
    }
    for on, resource in resources.items():
        actions = [action for action, limit in aws_actions(function, settings).items() if limit is on]
        if resource and actions:
            arns = [resource] if isinstance(resource, str) else resource
            yield iam.PolicyStatement(actions=actions, resources=arns, conditions=conditions.get(on))


def _opted_in(target: Target, mode: str | list[str]) -> dict[str, Any]:
    tags = {CLUSTER_TAG: target.cluster, MODE_TAG: mode}
    return {"StringEquals": {f"autoscaling:ResourceTag/{key}": value for key, value in tags.items()}}


def _only_keys(*patterns: str) -> dict[str, Any]:
    # ForAllValues alone also holds for a request that names no key.
    return {"ForAllValues:StringLike": {"aws:TagKeys": list(patterns)}, "Null": {"aws:TagKeys": "false"}}


def _secret_arn(secret: str) -> str:
    # Secrets Manager ends an ARN with six random characters; `-*` would also match `name-of-another`.
    return secret if secret.startswith("arn:") else _arn("secretsmanager", f"secret:{secret}-??????")


def _arn(service: str, resource: str) -> str:
    return f"arn:{Aws.PARTITION}:{service}:{Aws.REGION}:{Aws.ACCOUNT_ID}:{resource}"
