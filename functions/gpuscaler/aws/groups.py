"""Replies about groups, templates and instances, live or saved, to one view of the account."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuscaler.aws.catalogue import bundled
from gpuscaler.errors import InputError
from gpuscaler.model import marks
from gpuscaler.model.frozen import Frozen
from gpuscaler.model.group import Group, Instance, InstanceType
from gpuscaler.model.snapshot import Account, Unreadable
from gpuscaler.wire.fields import Json, flag, integer, moment, part, parts, required, text, texts
from gpuscaler.wire.text import one_line


class TemplateRef(NamedTuple):
    id: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"launch template {self.name or self.id} version {self.version}"


@dataclass
class Replies:
    """The items of each reply, still as AWS gave them."""

    groups: list[Json] = field(default_factory=list)
    templates: list[Json] = field(default_factory=list)
    instances: list[Json] = field(default_factory=list)
    refusals: dict[TemplateRef, str] = field(default_factory=dict)


def tags_of(group: Json) -> dict[str, str]:
    return {text(tag, "Key"): text(tag, "Value") for tag in parts(group, "Tags")}


def opted_in(groups: Sequence[Json], cluster: str | None) -> list[Json]:
    def cluster_of(group: Json) -> str:
        try:
            return tags_of(group).get(marks.CLUSTER_TAG, "")
        except InputError:
            return ""

    named = sorted(set(map(cluster_of, groups)) - {""})
    if cluster is None and len(named) > 1:
        raise InputError(f"the groups name several clusters ({', '.join(named)}); choose one with the setting cluster")
    return [group for group in groups if cluster_of(group) in ([cluster] if cluster else named)]


def template_refs(group: Json) -> list[tuple[str, TemplateRef]]:
    """Each launch that the group may make: the type that it overrides, if any, and the template."""

    def ref(spec: Json) -> TemplateRef:
        version = text(spec, "Version", "$Default")
        return TemplateRef(text(spec, "LaunchTemplateId"), text(spec, "LaunchTemplateName"), version)

    mixed = part(group, "MixedInstancesPolicy", "LaunchTemplate")
    base = part(mixed, "LaunchTemplateSpecification") or part(group, "LaunchTemplate")
    return [
        (text(override, "InstanceType"), ref(part(override, "LaunchTemplateSpecification") or base))
        for override in parts(mixed, "Overrides") or [{}]
    ]


def build_account(replies: Replies, live_types: Mapping[str, InstanceType]) -> Account:
    details = {str(each.get("InstanceId")): each for each in replies.instances}
    groups, unreadable = [], []
    for item in sorted(replies.groups, key=lambda item: str(item.get("AutoScalingGroupName"))):
        try:
            groups.append(parse_group(item, replies, details))
        except InputError as error:
            unreadable.append(Unreadable("Group", one_line(str(item.get("AutoScalingGroupName"))), str(error)))
    catalogue = bundled()
    known = {**catalogue.types, **live_types}
    used = {name for group in groups for name in (*group.types, *(each.type for each in group.instances))}
    types = {name: kind for name, kind in sorted(known.items()) if name in used}
    prices = {name: catalogue.prices[name] for name in sorted(used | set(types)) if name in catalogue.prices}
    return Account(tuple(groups), types, prices, tuple(unreadable))


def parse_group(item: Json, replies: Replies, details: Mapping[str, Json]) -> Group:
    tags = tags_of(item)
    instances = tuple(
        sorted((_instance(each, details) for each in parts(item, "Instances")), key=lambda instance: instance.id)
    )
    launches = [(override, ref, _template(ref, replies.templates)) for override, ref in template_refs(item)]
    types = [override or text(data or {}, "InstanceType") for override, _, data in launches]
    unknown = ""
    if not all(types):
        tagged = tags.get(marks.LABEL_TAG + marks.INSTANCE_TYPE)
        types = [tagged] if tagged else sorted({each.type for each in instances} - {""})
        _, ref, data = launches[0]
        if data is not None or any(replies.refusals.get(ref) for _, ref, _ in launches):
            types = []
        unknown = "" if types else _why_no_type(ref, data, replies)
    return Group(
        name=required(item, "AutoScalingGroupName"),
        minimum=integer(item, "MinSize", None),
        maximum=integer(item, "MaxSize", None),
        desired=integer(item, "DesiredCapacity", None),
        zones=tuple(sorted(texts(item, "AvailabilityZones"))),
        tags=Frozen(tags),
        instances=instances,
        types=tuple(dict.fromkeys(types)),
        spot=_is_spot(item, launches[0][2] or {}),
        suspended=tuple(sorted(text(each, "ProcessName") for each in parts(item, "SuspendedProcesses"))),
        deleting=bool(text(item, "Status")),
        weighted=_is_weighted(item),
        unknown_because=unknown,
    )


def _why_no_type(ref: TemplateRef, data: Json | None, replies: Replies) -> str:
    if not ref.id and not ref.name:
        return "it has a launch configuration; give it a launch template"
    if data is not None:
        return "it picks instance types by their attributes, or names none; list the types"
    return (
        replies.refusals.get(ref) or f"its {ref} was not given; add the output of ec2 describe-launch-template-versions"
    )


def _template(ref: TemplateRef, versions: Sequence[Json]) -> Json | None:
    key, value = ("LaunchTemplateId", ref.id) if ref.id else ("LaunchTemplateName", ref.name)
    matching = [
        each
        for each in versions
        if each.get(key) == value
        and (
            flag(each, "DefaultVersion")
            if ref.version == "$Default"
            else ref.version in ("$Latest", text(each, "VersionNumber"))
        )
    ]
    if not matching:
        return None
    return part(max(matching, key=lambda each: integer(each, "VersionNumber")), "LaunchTemplateData")


def _instance(member: Json, details: Mapping[str, Json]) -> Instance:
    detail = details.get(required(member, "InstanceId"), {})
    return Instance(
        id=required(member, "InstanceId"),
        type=text(member, "InstanceType") or text(detail, "InstanceType"),
        zone=text(member, "AvailabilityZone"),
        lifecycle=text(member, "LifecycleState", "InService"),
        healthy=text(member, "HealthStatus").lower() != "unhealthy",
        power=text(part(detail, "State"), "Name"),
        launched=moment(detail, "LaunchTime"),
        private_dns=text(detail, "PrivateDnsName"),
    )


def _is_spot(group: Json, template: Json) -> bool:
    if shares := part(group, "MixedInstancesPolicy", "InstancesDistribution"):
        past_the_base = integer(group, "DesiredCapacity") >= integer(shares, "OnDemandBaseCapacity")
        return past_the_base and integer(shares, "OnDemandPercentageAboveBaseCapacity", 100) == 0
    return text(part(template, "InstanceMarketOptions"), "MarketType") == "spot"


def _is_weighted(group: Json) -> bool:
    overrides = parts(part(group, "MixedInstancesPolicy", "LaunchTemplate"), "Overrides")
    return text(group, "DesiredCapacityType", "units") != "units" or any(
        text(each, "WeightedCapacity", "1") != "1" for each in overrides
    )
