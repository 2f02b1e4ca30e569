"""The replies of AWS that describe an account, and what they say of one group before it is parsed."""

from dataclasses import dataclass, field

from gpuscaler.aws.drift import Launch, ResolvedImage
from gpuscaler.aws.templates import (
    TemplateRef,
    find_version,
    template_refs,
)
from gpuscaler.parsing.fields import (
    Json,
    get_int,
    get_map,
    get_maps,
    get_str,
)


@dataclass
class Replies:
    """The items of each reply, as AWS returned them."""

    groups: list[Json] = field(default_factory=list)
    templates: list[Json] = field(default_factory=list)
    instances: list[Json] = field(default_factory=list)
    lists_instances: bool = False
    """Whether DescribeInstances was called or its output given, so that `instances` has all that EC2 knows."""
    node_groups: list[Json] = field(default_factory=list)
    activities: list[Json] = field(default_factory=list)
    warmed: dict[str, list[Json]] = field(default_factory=dict)
    """The instances in each group's warm pool, by group name."""
    reservations: list[Json] = field(default_factory=list)
    refreshes: list[Json] = field(default_factory=list)
    maybe_refreshing: set[str] = field(default_factory=set)
    """The groups whose refreshes could not be read just now, and that had one running at the last read."""
    origins: list[Json] = field(default_factory=list)
    """The template versions that instances came from. One that has been deleted since must not pass for `$Latest`."""
    resolved: dict[str, ResolvedImage] = field(default_factory=dict)
    """By the `ImageId` that names a parameter."""
    refusals: dict[TemplateRef, str] = field(default_factory=dict)
    images: list[Json] = field(default_factory=list)
    zones: list[Json] = field(default_factory=list)
    previews: dict[str, list[str]] = field(default_factory=dict)
    """The types that EC2 says match some attributes, by the request."""


def tags_of(group: Json) -> dict[str, str]:
    return {get_str(tag, "Key"): get_str(tag, "Value") for tag in get_maps(group, "Tags")}


def node_group_of(group: Json) -> tuple[str, str] | None:
    """Return the cluster and the name of the managed node group that owns the group, if one does."""
    tags = tags_of(group)
    names = tags.get("eks:cluster-name", ""), tags.get("eks:nodegroup-name", "")
    return names if all(names) else None


def launches_of(group: Json, replies: Replies) -> list[Launch]:
    return [Launch(override, ref, find_version(ref, replies.templates)) for override, ref in template_refs(group)]


def managed_by(group: Json, replies: Replies) -> Json:
    return next((node_group for node_group in replies.node_groups if _owns(node_group, group)), {})


def _owns(node_group: Json, group: Json) -> bool:
    owned = [owned_group.get("name") for owned_group in get_maps(get_map(node_group, "resources"), "autoScalingGroups")]
    names = node_group.get("clusterName"), node_group.get("nodegroupName")
    return group["AutoScalingGroupName"] in owned or names == node_group_of(group)


def is_spot(group: Json, template: Json) -> bool:
    if shares := get_map(group, "MixedInstancesPolicy", "InstancesDistribution"):
        past_the_base = len(get_maps(group, "Instances")) >= get_int(shares, "OnDemandBaseCapacity")
        return past_the_base and get_int(shares, "OnDemandPercentageAboveBaseCapacity", 100) == 0
    return get_str(get_map(template, "InstanceMarketOptions"), "MarketType") == "spot"


def mixes_markets(group: Json) -> bool:
    shares = get_map(group, "MixedInstancesPolicy", "InstancesDistribution")
    on_demand = get_int(shares, "OnDemandPercentageAboveBaseCapacity", 100)
    return on_demand < 100 and (on_demand > 0 or get_int(shares, "OnDemandBaseCapacity") > 0)
