"""Every request that the handlers make in a simulated world, in the terms in which IAM and RBAC would judge it."""

from dataclasses import dataclass, field
from urllib.parse import unquote

from gpuscaler.aws.replies import tags_of
from gpuscaler.kube.rights import Right
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.well_known import NAMESPACE
from gpuscaler.sim.world import Simulation

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True)
class AwsCall:
    function: str
    action: str
    resource: str = "*"
    """An ARN as the flattened template would write it, or `*` for a call that names none."""
    tags: FrozenDict = field(default_factory=FrozenDict)
    """Of the resource, when the call was made."""
    tag_keys: tuple[str, ...] = ()
    """Those that the call writes or deletes."""


def arn(service, resource):
    return f"arn:<AWS::Partition>:{service}:<AWS::Region>:<AWS::AccountId>:{resource}"


def recording_into(aws_calls, requests):
    class Recorded(Simulation):
        function = "watch"
        """Whose turn it is: outside an invocation, only the watchers run."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.api.ensure_namespace(NAMESPACE)  # As the manifest does.
            self.account.session.events.register_first("before-call", self._note_call)
            self._request, self._stream = self.api.request, self.api.stream
            self.api.request, self.api.stream = self._noted_request, self._noted_stream

        def invoke(self, event):
            self.function = "reconcile"
            outcome = super().invoke(event)
            self.function = "watch"
            return outcome

        def _noted_request(self, method, path, query, body=None):
            requests.add(_right_needed(self.function, _VERBS[method], path, query))
            return self._request(method, path, query, body)

        def _noted_stream(self, path, query, seconds):
            requests.add(_right_needed(self.function, "watch", path, query))
            return self._stream(path, query, seconds)

        def _note_call(self, model, context, **_):
            given = context["given"]
            action = f"{model.service_model.service_name.replace('-', '')}:{model.name}"
            keys = tuple(tag["Key"] for tag in given.get("Tags", ()))
            for resource, tags in _resources(self.account, action, given) or [("*", {})]:
                aws_calls.add(AwsCall(self.function, action, resource, FrozenDict(tags), keys))

    return Recorded


def _right_needed(function, verb, path, query):
    steps = [unquote(step) for step in path.split("/")[1:]]
    api_group, steps = ("", steps[2:]) if steps[0] == "api" else (steps[1], steps[3:])
    namespace, steps = (steps[1], steps[2:]) if steps[0] == "namespaces" and len(steps) > 2 else ("", steps)
    name = "".join(steps[1:2])
    if verb == "get" and not name:
        fields = dict(each.split("=", 1) for each in query.get("fieldSelector", "").split(",") if each)
        verb, name = "list", fields.get("metadata.name", "")
    return Right(function, verb, api_group, "/".join(steps[:1] + steps[2:]), namespace, name)


def _resources(account, action, given):
    """Each ARN against which IAM would judge the call, with its tags."""

    def group(name):
        resource = arn("autoscaling", f"autoScalingGroup:id:autoScalingGroupName/{name}")
        return resource, tags_of(account.groups[name].describe())

    def instance(name):
        (held,) = account.moto("ec2", "DescribeInstances", InstanceIds=[name])["Reservations"]
        return arn("ec2", f"instance/{name}"), tags_of(held["Instances"][0])

    if action.startswith(("autoscaling:Describe", "ec2:Describe")):
        return []
    match action.partition(":")[0], given:
        case "autoscaling", {"AutoScalingGroupName": name}:
            return [group(name)]
        case "autoscaling", {"InstanceId": name}:
            return [group(account.group_of(name).name)]
        case "autoscaling", {"Tags": tags}:
            return [group(name) for name in {tag["ResourceId"] for tag in tags}]
        case "ec2", {"InstanceIds": names} | {"Resources": names}:
            return list(map(instance, names))
    return [(resource, {})] if (resource := _untagged_resource(given)) else []


def _untagged_resource(given):
    match given:
        case {"QueueUrl": reference}:
            return reference.replace(">", ".Arn>")
        case {"clusterName": cluster, "nodegroupName": name}:
            return arn("eks", f"nodegroup/{cluster}/{name}/id")
        case {"name": cluster}:
            return arn("eks", f"cluster/{cluster}")
        case {"ServiceCode": service, "QuotaCode": code}:
            return arn("servicequotas", f"{service}/{code}")
        case {"Bucket": logical_id, "Key": key}:
            return f"<{logical_id}.Arn>/{key}"
        case {"Entries": [{"EventBusName": name}, *_]}:
            return arn("events", f"event-bus/{name}")
        case {"SecretId": name}:
            return name if name.startswith("arn:") else arn("secretsmanager", f"secret:{name}-Ab12Cd")
    return None
