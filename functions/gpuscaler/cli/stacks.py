"""Find gpuscaler's CloudFormation stacks in an account and region, and read the settings that one was deployed with."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any

from gpuscaler.aws.clients import RETRIED, Aws, aws_errors
from gpuscaler.deploy import stack_description
from gpuscaler.errors import InputError, RefusedError, UnavailableError
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.settings import Settings, parse_settings
from gpuscaler.model.well_known import CLUSTER_TAG, VERSION_TAG, stack_name
from gpuscaler.parsing.documents import document
from gpuscaler.parsing.fields import Json, get_map, get_str, get_strs

_NO_SUCH_STACK = "ValidationError"
_HANDLER = "gpuscaler.handlers.reconcile.handler"
_DESCRIPTION = re.compile(r"gpuscaler for the cluster (\S+)")
"""How a stack of 0.1.0, which has no tags, names its cluster."""


@dataclass(frozen=True)
class Stack:
    """One cluster's autoscaler in a stack. A team's own stack may hold several."""

    name: str
    status: str
    cluster: str
    release: str
    outputs: Mapping[str, str]
    """By their names without `prefix`. There are none until the first deploy has finished."""
    prefix: str
    aws: Aws = field(repr=False, compare=False)

    def settings(self) -> Settings:
        """Read the settings that the functions have, and `configMaps`."""
        logical_id, described = self._reconcile_resource()
        if not described:
            return parse_settings(self._environment(logical_id).get("GPUSCALER_SETTINGS", "{}").encode())
        file = Template(stack_description.settings_file(get_str(described, "settings")))
        text = file.safe_substitute(self._environment(logical_id) if file.get_identifiers() else {})
        return parse_settings(text.encode()).model_copy(update={"config_maps": list(get_strs(described, "configMaps"))})

    def vpc_config(self) -> Json:
        return get_map(self._function(self._reconcile_resource()[0]), "VpcConfig")

    def _reconcile_resource(self) -> tuple[str, Json]:
        """Return the reconcile function's logical id, and what its metadata says. That of 0.1.0 says nothing."""
        with aws_errors(f"reading the template of {self.name}"):
            template = self.aws.client("cloudformation", RETRIED).get_template(StackName=self.name)["TemplateBody"]
        if isinstance(template, str):  # botocore parses only JSON.
            template = document(template)
        for logical_id, resource in get_map(template, "Resources").items():
            described = get_map(get_map(resource, "Metadata"), stack_description.METADATA)
            is_reconcile = get_map(resource, "Properties").get("Handler") == _HANDLER
            if is_reconcile and get_str(described, "outputPrefix") == self.prefix:
                return logical_id, described
        raise InputError("its template has no reconcile function")

    def _function(self, logical_id: str) -> Json:
        with aws_errors(f"reading the reconcile function of {self.name}"):
            paginator = self.aws.client("cloudformation", RETRIED).get_paginator("list_stack_resources")
            resources = paginator.paginate(StackName=self.name).search("StackResourceSummaries[]")
            found = (each.get("PhysicalResourceId") for each in resources if each["LogicalResourceId"] == logical_id)
            if not (name := next(found, None)):
                raise UnavailableError(f"the stack {self.name} has no reconcile function; it is {self.status}")
            return dict(self.aws.client("lambda", RETRIED).get_function_configuration(FunctionName=name))

    def _environment(self, logical_id: str) -> Json:
        environment = get_map(self._function(logical_id), "Environment")
        if error := get_map(environment, "Error"):  # As when the caller may not use the function's KMS key.
            code = get_str(error, "ErrorCode")
            raise RefusedError(f"reading the environment of {self.name}'s reconcile function failed: {code}", code)
        return get_map(environment, "Variables")


def find_stacks(aws: Aws, cluster: str | None, name: str | None = None) -> list[Stack]:
    """Return the autoscalers of this cluster, or of any. A stack that is asked for by `name` must have one."""
    found = [stack for reply in _describe(aws, cluster, name) for stack in _autoscalers(aws, reply, cluster)]
    matching = [stack for stack in found if not cluster or stack.cluster in (cluster, "")]
    if name and not found:
        raise InputError(f"--stack: there is no stack {name} with gpuscaler in this account and region")
    if name and not matching:
        raise InputError(f"--stack: {name} serves the cluster {found[0].cluster}, not {cluster}")
    return matching if name else [stack for stack in matching if stack.cluster]


def only(stacks: Sequence[Stack]) -> Stack | None:
    """Return the one stack, if there is any. Refuse to choose between several."""
    if len(stacks) > 1:
        names = abbreviate(sorted(f"{stack.name} (cluster {stack.cluster})" for stack in stacks), 10)
        way = "--stack NAME" if len({stack.name for stack in stacks}) > 1 else "--cluster NAME"
        raise InputError(f"several stacks could be meant: {names}; choose one with {way}")
    return stacks[0] if stacks else None


def _describe(aws: Aws, cluster: str | None, name: str | None) -> list[Any]:
    try:
        with aws_errors("reading the CloudFormation stacks"):
            paginator = aws.client("cloudformation", RETRIED).get_paginator("describe_stacks")
            pages = paginator.paginate(**{"StackName": name} if name else {})
            return [stack for page in pages for stack in page["Stacks"] if stack["StackStatus"] != "DELETE_COMPLETE"]
    except RefusedError as error:
        if error.code == _NO_SUCH_STACK:
            return []
        # A user who may not list stacks may still read the one of the usual name.
        if cluster and not name and (usual := _describe(aws, cluster, stack_name(cluster))):
            return usual
        raise


def _autoscalers(aws: Aws, reply: Any, wanted: str | None) -> Iterator[Stack]:
    name, tags = reply["StackName"], {tag["Key"]: tag["Value"] for tag in reply.get("Tags", ())}
    outputs = {output["OutputKey"]: output["OutputValue"] for output in reply.get("Outputs", ())}
    described = _DESCRIPTION.fullmatch(reply.get("Description") or "")
    by_name = wanted if wanted and name == stack_name(wanted) else ""
    prefixes = [found[1] for key in outputs if (found := stack_description.BUCKET_OUTPUT.fullmatch(key))]
    is_unfinished = not outputs and (VERSION_TAG in tags or described or by_name)
    for prefix in [""] if is_unfinished else prefixes:
        own = {key.removeprefix(prefix): value for key, value in outputs.items() if key.startswith(prefix)}
        cluster = own.get("Cluster") or tags.get(CLUSTER_TAG) or (described[1] if described else by_name)
        # A deploy that gives no tags, as going back to 0.1.0 does, may leave the old ones on the stack.
        release = own.get("Release") or ("0.1.0" if described and outputs else tags.get(VERSION_TAG, "0.1.0"))
        yield Stack(name, reply["StackStatus"], cluster, release, own, prefix, aws)
