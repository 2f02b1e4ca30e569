"""Finds the instance types that a group may launch, or says why it has none."""

from collections.abc import Sequence
from contextlib import suppress

from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.drift import Launch
from gpuscaler.aws.images import image_facts
from gpuscaler.aws.replies import Replies, is_spot, launches_of, managed_by, mixes_markets, tags_of
from gpuscaler.aws.requirements import matching_types, preview_request
from gpuscaler.errors import InputError
from gpuscaler.model import well_known
from gpuscaler.model.group import Instance
from gpuscaler.parsing.fields import (
    Json,
    get_maps,
    get_str,
    get_strs,
)

MAX_MATCHES = 120
"""The most types that a group's attributes may match, which is more than there are with accelerators."""


def type_choices(
    group: Json,
    launches: Sequence[Launch],
    instances: Sequence[Instance],
    replies: Replies,
) -> dict[str, Json]:
    """Return the launch template data for each instance type that the group may launch."""
    if any(ref in replies.refusals for _, ref, _ in launches):
        return {}
    choices: dict[str, Json] = {}
    for launch in launches:
        template = launch.data
        if requirements := launch.requirements:
            arch = _arch(group, template, replies)
            preview = replies.previews.get(preview_request(requirements, arch))
            on_demand = not (is_spot(group, template) or mixes_markets(group))
            names = matching_types(requirements, arch, preview, on_demand)
            if len(names) > MAX_MATCHES:
                return {}
            # Price protection goes by the region's own prices, so it may let through more than list prices would.
            in_use = {instance.type for instance in instances if instance.current} - set(names)
            names += sorted(in_use.intersection(matching_types(requirements, arch, preview, False))) if in_use else []
        else:
            names = [launch.type]
        choices |= dict.fromkeys(names, template)
    if all(choices):
        return choices
    stand_ins = get_strs(managed_by(group, replies), "instanceTypes") or _types_in_use(group, instances)
    return {name: {} for name in stand_ins} if launches[0][2] is None else {}


def why_no_type(launch: Launch, replies: Replies) -> str:
    _, ref, version = launch
    if not ref.id and not ref.name:
        return "it has a launch configuration; give it a launch template"
    if ref not in replies.refusals and launch.requirements:
        return (
            f"its InstanceRequirements match no known instance type, or more than {MAX_MATCHES}; "
            "correct them, or list the types"
        )
    if version is not None:
        return "it names no instance type; list the types"
    return (
        replies.refusals.get(ref) or f"its {ref} was not given; add the output of ec2 describe-launch-template-versions"
    )


def preview_requests(replies: Replies) -> set[str]:
    """Return the requests that would have EC2 resolve the attributes of each group that has some."""
    requests = set()
    for group in replies.groups:
        with suppress(InputError):
            for launch in launches_of(group, replies):
                if launch.requirements:
                    requests.add(preview_request(launch.requirements, _arch(group, launch.data, replies)))
    return requests


def _types_in_use(group: Json, instances: Sequence[Instance]) -> list[str]:
    tagged = tags_of(group).get(well_known.LABEL_TAG + well_known.INSTANCE_TYPE)
    return [tagged] if tagged else sorted({instance.type for instance in instances} - {""})


def _arch(group: Json, template: Json, replies: Replies) -> str:
    """Return the image's architecture, or else the one of the types that it is known to run on, or nothing."""
    names = [get_str(item, "InstanceType") for item in (template, *get_maps(group, "Instances"))]
    archs = {kind.arch for name in names if (kind := bundled().types.get(name))}
    stated = image_facts(template, managed_by(group, replies), replies.images).arch
    return stated or (archs.pop() if len(archs) == 1 else "")
