"""Check the deployed stack and its functions' rights, or else `gpuscaler run` and the user's."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from gpuscaler.aws.clients import ONCE, aws_errors
from gpuscaler.cli.cluster_flag import named_cluster
from gpuscaler.cli.doctor import network
from gpuscaler.cli.doctor.result import Health, Result
from gpuscaler.cli.live import Located
from gpuscaler.errors import RefusedError
from gpuscaler.kube.kinds import DEVICE_CLASS
from gpuscaler.kube.rights import Right, cluster_rights
from gpuscaler.model import well_known
from gpuscaler.model.formatting import abbreviate, duration, pluralize
from gpuscaler.model.group import Mode
from gpuscaler.model.permissions import On, aws_actions
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.stack_settings import NetworkSettings, StackSettings
from gpuscaler.model.well_known import kubernetes_group
from gpuscaler.reconcile.clients import Clients

_QUIET_TOO_LONG = timedelta(minutes=5)
_ROLES = {"reconcile": "ReconcileRoleArn", "watch": "WatchRoleArn"}
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_OWN_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def _doing(right: Right) -> str:
    return f"{right.verb} {right.resource} {right.name}".strip()


class Installation:
    def __init__(self, clients: Clients, cluster: str, config: Path | None, located: Located) -> None:
        self._clients, self._cluster = clients, cluster
        self._config, self._located = config, located
        self._deploy = f"cdk deploy -c config={shlex.quote(str(config or 'settings.yaml'))}"

    @property
    def needs_stack(self) -> bool:
        """Whether a stack exists or is meant to. Otherwise the setup is checked for `gpuscaler run`."""
        located, settings = self._located, self._clients.settings
        if located.stacks:
            return True
        if located.reconciler:
            return located.reconciler.info.runs_in == "stack"
        return bool(located.failure or settings.pools or "stack" in settings.model_fields_set)

    def run(self) -> Iterator[Result]:
        """Check that `gpuscaler run` is reconciling."""
        last = self._located.reconciler
        if last and last.is_running:
            what = "gpuscaler run, as a dry run," if last.dry_run else "gpuscaler run"
            yield Result(Health.OK, f"{what} reconciled {duration(last.silent_for)} ago, so no stack is needed")
            return
        since = f"for {duration(last.silent_for)}" if last else "yet"
        message = f"nothing scales the cluster: it has no stack here, and gpuscaler run has not reconciled {since}"
        yield Result(Health.WARNING, message, self._command("run"))

    def rbac(self, snapshot: Snapshot | None) -> Iterator[Result]:
        """Ask the API server whether the functions, or with no stack the user, have each right.

        A missing optional right is a warning, but DRA's are needed once DRA is in use.
        """
        missing = [right for right in cluster_rights(self._clients.settings) if not self._is_granted(right)]
        fix = f"{self._command('manifest')} | kubectl apply -f -"
        if not missing:
            who = "both functions have" if self.needs_stack else "the kubeconfig's user has"
            yield Result(Health.OK, f"{who} every right")
        uses_dra = snapshot and (snapshot.cluster.device_classes or snapshot.cluster.dra_unread)
        if uses_dra and (of_dra := [right for right in missing if right.api_group == DEVICE_CLASS.api_group]):
            yield Result(Health.FAILED, f"DRA is in use, so pods' claims must be read: {self._denials(of_dra)}", fix)
            missing = [right for right in missing if right not in of_dra]
        if missing:
            missing.sort(key=lambda right: right.optional)
            yield Result(Health.WARNING if missing[0].optional else Health.FAILED, self._denials(missing), fix)

    def _denials(self, rights: list[Right]) -> str:
        if self.needs_stack:
            return abbreviate([f"{right.function} may not {_doing(right)}" for right in rights])
        groups = " and ".join(sorted({kubernetes_group(right.function) for right in rights}))
        denied = abbreviate(list(dict.fromkeys(map(_doing, rights))))
        return f"the kubeconfig's user may not {denied}; the manifest grants that to members of {groups}"

    def _command(self, name: str) -> str:
        """Return a gpuscaler command with the flags that choose this installation."""
        flags = ["--config", str(self._config)] if self._config else []
        if not flags and self._located.stacks:
            flags = ["--stack", self._located.stacks[0].name]
        elif cluster := named_cluster.get():
            flags += ["--cluster", cluster]
        return shlex.join(["gpuscaler", name, *flags])

    def _is_granted(self, right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        wanted = {"verb": right.verb, "group": right.api_group, "resource": resource, "subresource": subresource}
        spec: dict[str, Any] = {"resourceAttributes": wanted | {"namespace": right.namespace, "name": right.name}}
        if self.needs_stack:
            spec["groups"] = [kubernetes_group(right.function)]
        reply = self._clients.kube.write("POST", _REVIEWS if self.needs_stack else _OWN_REVIEWS, {"spec": spec})
        return bool(reply.get("status", {}).get("allowed"))

    def iam(self, snapshot: Snapshot | None) -> Iterator[Result]:
        """Check the roles with IAM's policy simulator, which also applies permissions boundaries and SCPs."""
        if not self._outputs:
            yield Result(Health.UNKNOWN, "there is no stack whose roles could be checked", self._deploy)
            return
        scaled = [group.name for group in snapshot.account.groups if group.mode is Mode.SCALE] if snapshot else []
        denied: dict[str, list[str]] = {}
        for function, output in _ROLES.items():
            role, actions = self._outputs[output], aws_actions(function, self._clients.settings)
            denied |= self._denied(role, [name for name, on in actions.items() if on is On.ANYTHING], "*")
            changes = [name for name, on in actions.items() if on is On.SCALE_GROUPS]
            if scaled and changes:
                group = self._clients.account.groups(scaled[0])[0]["AutoScalingGroupARN"]
                denied |= self._denied(role, changes, group)
                if stopping := [name for name, on in actions.items() if on is On.OUR_INSTANCES]:
                    _, partition, _, region, account, *_ = group.split(":")
                    denied |= self._denied(role, stopping, f"arn:{partition}:ec2:{region}:{account}:instance/*")
            if not self._clients.settings.kubeconfig_secret:
                yield from self._access_entry(function, role)
        if certain := [action for action, missing in denied.items() if not missing]:
            advice = "if a deploy does not mend it, look for a boundary or an SCP"
            yield Result(Health.FAILED, f"the roles are denied {abbreviate(certain, 6)}; {advice}", self._deploy)
        if uncertain := [action for action, missing in denied.items() if missing]:
            keys = sorted({key for missing in denied.values() for key in missing})
            yield Result(
                Health.UNKNOWN,
                f"IAM's simulator denies {abbreviate(uncertain, 6)}, but has no value for {abbreviate(keys)}, "
                "which a real call may have",
            )
        if not denied:
            yield Result(Health.OK, "both roles may read, and resize")

    def health(self, snapshot: Snapshot | None) -> Iterator[Result]:
        """Check the stack's status, the last reconcile, the alarms and the dead-letter queue."""
        if not (stack := self._located.stack()):
            message = f"there is no stack for the cluster {self._cluster} in this account and region"
            yield Result(Health.FAILED, message, self._deploy)
            return
        sound = stack.status in ("CREATE_COMPLETE", "UPDATE_COMPLETE")
        message = f"{stack.name} is {stack.status}, with release {stack.release}"
        yield Result(Health.OK if sound else Health.FAILED, message, "" if sound else self._deploy)
        if not self._outputs:  # Its first deploy has not finished, or was rolled back.
            return
        if snapshot:
            yield self._last_reconcile(snapshot)
        prefix = self._outputs.get("AlarmPrefix", f"{well_known.stack_name(self._cluster)}-")
        with aws_errors("reading the alarms"):
            pages = (
                self._client("cloudwatch")
                .get_paginator("describe_alarms")
                .paginate(AlarmNamePrefix=prefix, StateValue="ALARM")
            )
            raised = [alarm["AlarmName"] for page in pages for alarm in page["MetricAlarms"]]
        # The prefix of the cluster `prod` is also that of `prod-eu`.
        for name in (alarm for alarm in raised if "-" not in alarm.removeprefix(prefix)):
            yield Result(
                Health.FAILED,
                f"the alarm {name} is raised; see docs/runbook.md",
                f"aws cloudwatch describe-alarms --alarm-names {shlex.quote(name)}",
            )
        url = self._outputs["DeadLetterUrl"]
        with aws_errors("reading the dead-letter queue"):
            depth = self._clients.aws.sqs.get_queue_attributes(
                QueueUrl=url, AttributeNames=["ApproximateNumberOfMessages"]
            )
        if count := int(depth["Attributes"]["ApproximateNumberOfMessages"]):
            fix = f"aws sqs receive-message --queue-url {url} --message-attribute-names cause"
            yield Result(Health.WARNING, f"{pluralize(count, 'malformed message')} in the dead-letter queue", fix)

    def endpoint(self) -> Iterator[Result]:
        """Check that the functions can reach the API server's endpoint."""
        clients = self._clients
        if not self._config and "SecurityGroupId" in self._outputs and (stack := self._located.stack()):
            vpc = stack.vpc_config()
            inside = NetworkSettings.model_construct(vpc=vpc.get("VpcId", ""), subnets=vpc.get("SubnetIds", []))
            settings = clients.settings.model_copy(update={"stack": StackSettings.model_construct(network=inside)})
            clients = replace(clients, settings=settings)
        return network.endpoint(clients, self._cluster, self._outputs.get("SecurityGroupId", ""))

    def _last_reconcile(self, snapshot: Snapshot) -> Result:
        last = snapshot.state.finished
        if last and snapshot.now - last.began < _QUIET_TOO_LONG:
            return Result(Health.OK, f"the last reconcile began {duration(snapshot.now - last.began)} ago")
        since = f"for {duration(snapshot.now - last.began)}" if last else "yet"
        return Result(
            Health.FAILED,
            f"no reconcile has finished {since}",
            f"aws logs tail {self._outputs['ReconcileLogs']} --since 10m",
        )

    def _access_entry(self, function: str, role: str) -> Iterator[Result]:
        try:
            with aws_errors("reading the access entry"):
                entry = self._clients.aws.eks.describe_access_entry(clusterName=self._cluster, principalArn=role)[
                    "accessEntry"
                ]
        except RefusedError as error:
            if error.code != "ResourceNotFoundException":
                raise
            verb = "create"
        else:
            verb = "" if kubernetes_group(function) in entry.get("kubernetesGroups", ()) else "update"
        if verb:
            fix = (
                f"aws eks {verb}-access-entry --cluster-name {shlex.quote(self._cluster)} --principal-arn "
                f"{role} --kubernetes-groups {kubernetes_group(function)}"
            )
            yield Result(Health.FAILED, f"EKS does not put the {function} role in its group", fix)

    def _denied(self, role: str, actions: list[str], resource: str) -> dict[str, list[str]]:
        """Return the denied actions, each with the condition keys for which the simulator had no value."""
        tags = {well_known.CLUSTER_TAG: self._cluster, well_known.MODE_TAG: Mode.SCALE.value}
        values = {
            f"{service}:ResourceTag/{key}": value
            for service in ("autoscaling", "ec2", "aws")
            for key, value in tags.items()
        } | {"aws:RequestedRegion": self._clients.aws.session.region_name, "aws:PrincipalArn": role}
        context = [
            {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
            for key, value in values.items()
        ]
        with aws_errors("simulating the role's policy"):
            pages = (
                self._client("iam")
                .get_paginator("simulate_principal_policy")
                .paginate(PolicySourceArn=role, ActionNames=actions, ResourceArns=[resource], ContextEntries=context)
            )
            return {
                result["EvalActionName"]: result.get("MissingContextValues", [])
                for page in pages
                for result in page["EvaluationResults"]
                if result["EvalDecision"] != "allowed"
            }

    def _client(self, service: str) -> Any:
        return self._clients.aws.client(service, ONCE)

    @property
    def _outputs(self) -> Mapping[str, str]:
        stack = self._located.stack()
        return stack.outputs if stack else {}
