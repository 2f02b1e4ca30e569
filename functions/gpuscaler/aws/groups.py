"""Builds the account from live or saved replies about groups, launch templates and instances."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from hashlib import blake2b

from gpuscaler.aws.activities import standing_failures
from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.drift import DriftCheck, origin_of
from gpuscaler.aws.images import image_facts
from gpuscaler.aws.replies import Replies, is_spot, launches_of, managed_by, mixes_markets, node_group_of, tags_of
from gpuscaler.aws.reservations import Targets, balances_first, find_reservation, reservations_in_use, targets_of
from gpuscaler.aws.templates import (
    TemplateRef,
    on_type,
    parse_bootstrap,
    template_choices,
)
from gpuscaler.aws.type_choices import type_choices, why_no_type
from gpuscaler.errors import InputError
from gpuscaler.log import logger
from gpuscaler.model import well_known
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.model.group import Group, Instance, InstanceType, StandbyPhase
from gpuscaler.model.snapshot import Account, Unreadable
from gpuscaler.parsing.fields import (
    Json,
    get_bool,
    get_int,
    get_map,
    get_maps,
    get_required,
    get_str,
    get_str_map,
    get_strs,
    get_time,
)
from gpuscaler.parsing.text import one_line


def opted_in(groups: Sequence[Json], cluster: str | None) -> list[Json]:
    def cluster_of(group: Json) -> str:
        try:
            return tags_of(group).get(well_known.CLUSTER_TAG, "")
        except InputError:
            return ""

    named = sorted(set(map(cluster_of, groups)) - {""})
    if cluster is None and len(named) > 1:
        raise InputError(
            f"the groups name several clusters ({', '.join(named)}); choose one with the setting cluster, or --cluster"
        )
    if cluster and named and cluster not in named:
        logger.warning(f"no group is tagged for the cluster {cluster!r}; the groups name {', '.join(map(repr, named))}")
    return [group for group in groups if cluster_of(group) in ([cluster] if cluster else named)]


def build_account(replies: Replies, live_types: Mapping[str, InstanceType]) -> Account:
    details = {str(instance.get("InstanceId")): instance for instance in replies.instances}
    groups, unreadable = [], []
    for item in sorted(replies.groups, key=lambda item: str(item.get("AutoScalingGroupName"))):
        try:
            groups.append(parse_group(item, replies, details))
        except InputError as error:
            unreadable.append(Unreadable("Group", one_line(str(item.get("AutoScalingGroupName"))), str(error)))
    catalogue = bundled()
    known = {**catalogue.types, **live_types}
    used = {name for group in groups for name in (*group.types, *(instance.type for instance in group.instances))}
    types = {name: kind for name, kind in sorted(known.items()) if name in used or kind.devices}
    prices = {name: catalogue.prices[name] for name in sorted(used | set(types)) if name in catalogue.prices}
    reservations = {name: find_reservation(name, replies.reservations) for name in reservations_in_use(groups)}
    return Account(tuple(groups), types, prices, reservations, unreadable=tuple(unreadable))


def parse_group(item: Json, replies: Replies, details: Mapping[str, Json]) -> Group:
    name = get_required(item, "AutoScalingGroupName")
    managed = managed_by(item, replies)
    launches = launches_of(item, replies)
    versions = [(ref, version or {}) for _, ref, version in launches]
    templates = [get_map(version, "LaunchTemplateData") for _, version in versions]
    targets = targets_of(item, templates, managed)
    members = (*get_maps(item, "Instances"), *replies.warmed.get(name, ()))
    instances = [_instance(instance, details, versions, targets) for instance in members]
    if replies.lists_instances:
        instances = [
            replace(instance, missing=True)
            if instance.lifecycle == "Standby" and instance.id not in details
            else instance
            for instance in instances
        ]
    suspended = tuple(sorted(get_str(process, "ProcessName") for process in get_maps(item, "SuspendedProcesses")))
    if {"ReplaceUnhealthy", "Terminate"} & set(suspended):
        # The group will neither end nor replace an instance for its health.
        instances = [replace(instance, healthy=True) for instance in instances]
    choices = type_choices(item, launches, instances, replies)
    is_managed = bool(managed or node_group_of(item))
    check = DriftCheck(launches, choices, [*replies.templates, *replies.origins], replies.resolved, is_managed)
    instances = [
        _with_drift(instance, origin_of(member, tags_of(details.get(instance.id, {}))), check)
        for instance, member in zip(instances, members, strict=True)
    ]
    refreshes = [each for each in replies.refreshes if each.get("AutoScalingGroupName") == name]
    distinct = {id(data): data for data in choices.values()}
    images = {key: image_facts(data, managed, replies.images) for key, data in distinct.items()}
    parsed = {key: parse_bootstrap(data, managed, images[key]) for key, data in distinct.items()}
    bootstraps = [on_type(parsed[id(data)], images[id(data)], kind) for kind, data in choices.items()]
    if node_group_of(item) and not managed:
        doubt = "its managed node group could not be read, or the output of eks describe-nodegroup was not given"
        bootstraps = [
            replace(bootstrap, caps_pods=True, unreadable=True, warnings=(*bootstrap.warnings, doubt))
            for bootstrap in bootstraps
        ]
    numbers = [(ref.id or ref.name, get_str(version, "VersionNumber", ref.version)) for ref, version in versions]
    launched = numbers, get_str_map(managed, "labels"), get_maps(managed, "taints"), get_str(managed, "releaseVersion")
    failures = standing_failures([each for each in replies.activities if each.get("AutoScalingGroupName") == name])
    return Group(
        name=name,
        minimum=get_int(item, "MinSize", None),
        maximum=get_int(item, "MaxSize", None),
        desired=get_int(item, "DesiredCapacity", None),
        zones=tuple(sorted(get_strs(item, "AvailabilityZones"))),
        zone_ids=FrozenDict(_zone_ids(item, replies, details)),
        tags=FrozenDict(tags_of(item)),
        instances=tuple(sorted(instances, key=lambda instance: instance.id)),
        types=tuple(choices),
        bootstraps=tuple(bootstraps),
        revision=blake2b(json.dumps(launched, sort_keys=True).encode(), digest_size=6).hexdigest(),
        image=",".join(check.images()),
        template=",".join(sorted({f"{template}/{number}" for template, number in numbers})),
        spot=get_str(managed, "capacityType") == "SPOT" or is_spot(item, get_map(versions[0][1], "LaunchTemplateData")),
        template_choices=template_choices(item, managed, replies.templates),
        managed=is_managed,
        updating=get_str(managed, "status") == "UPDATING",
        refreshing=any(map(_waits_for_protected, refreshes)),
        has_refresh=name in replies.maybe_refreshing or any(map(is_running, refreshes)),
        protects_new=get_bool(item, "NewInstancesProtectedFromScaleIn"),
        max_lifetime=timedelta(seconds=min(get_int(item, "MaxInstanceLifetime"), 2**31)) or None,
        tags_instances=_tags_instances(item, templates),
        mixes_markets=mixes_markets(item),
        reservation=targets.certain,
        first_reservation=targets.single if targets.falls_back else "",
        balances_first=balances_first(item),
        reserved_only=targets.reserved_only,
        vague_reservation=targets.is_vague,
        failure=failures[-1] if failures else None,
        earlier_failures=tuple(failures[:-1]),
        suspended=suspended,
        deleting=bool(get_str(item, "Status")) or get_str(managed, "status") == "DELETING",
        weighted=_is_weighted(item),
        unknown_because="" if choices else why_no_type(launches[0], replies),
    )


def _with_drift(instance: Instance, origin: TemplateRef, check: DriftCheck) -> Instance:
    drift = check.of(instance, origin)
    return replace(
        instance,
        template=origin.id or origin.name,
        template_version=origin.version if origin.version.isdecimal() else instance.template_version,
        drift=drift.keys,
        origin_unknown=drift.is_partial,
        origin_image=drift.origin_image,
    )


def is_running(refresh: Json) -> bool:
    return get_str(refresh, "Status") in ("Pending", "InProgress", "RollbackInProgress", "Baking", "Cancelling")


def _waits_for_protected(refresh: Json) -> bool:
    under_way = is_running(refresh) and get_str(refresh, "Status") != "Cancelling"
    return under_way and get_str(get_map(refresh, "Preferences"), "ScaleInProtectedInstances", "Wait") == "Wait"


def _zone_ids(group: Json, replies: Replies, details: Mapping[str, Json]) -> dict[str, str]:
    """Return the ids of the group's zones. Its own lists of names and ids are in no stated order."""
    zones, ids = get_strs(group, "AvailabilityZones"), get_strs(group, "AvailabilityZoneIds")
    members = get_maps(group, "Instances")
    places = [*members, *(get_map(details.get(get_str(member, "InstanceId"), {}), "Placement") for member in members)]
    pairs = [(get_str(place, "AvailabilityZone"), get_str(place, "AvailabilityZoneId")) for place in places]
    pairs += [(str(zone.get("ZoneName")), str(zone.get("ZoneId") or "")) for zone in replies.zones]
    pairs += [(zones[0], ids[0])] if len(zones) == len(ids) == 1 else []
    return {zone: zone_id for zone, zone_id in sorted(pairs) if zone in zones and zone_id}


def _instance(
    member: Json, details: Mapping[str, Json], versions: Sequence[tuple[TemplateRef, Json]], targets: Targets
) -> Instance:
    detail = details.get(get_required(member, "InstanceId"), {})
    tags = tags_of(detail)
    standby_phase, _, since = tags.get(well_known.STANDBY_PHASE_TAG, "").partition(" ")
    began = None
    with suppress(InputError):
        began = get_time({"since": since}, "since")
    current = any(_came_from(member, detail, ref, version) for ref, version in versions)
    # EC2 names the reservation of a running instance that it describes in full. Any other is taken to be as targeted.
    told = "CapacityReservationSpecification" in detail and get_str(get_map(detail, "State"), "Name") == "running"
    held = get_str(detail, "CapacityReservationId") or (targets.certain if current and not told else "")
    return Instance(
        id=get_required(member, "InstanceId"),
        type=get_str(member, "InstanceType") or get_str(detail, "InstanceType"),
        zone=get_str(member, "AvailabilityZone"),
        lifecycle=get_str(member, "LifecycleState", "InService"),
        healthy=get_str(member, "HealthStatus").lower() != "unhealthy",
        power=get_str(get_map(detail, "State"), "Name"),
        launched=get_time(detail, "LaunchTime"),
        first_launched=_first_launched(detail) if standby_phase or member.get("LifecycleState") == "Standby" else None,
        private_dns=get_str(detail, "PrivateDnsName"),
        private_ip=get_str(detail, "PrivateIpAddress"),
        other_addresses=_other_addresses(detail),
        spot=get_str(detail, "InstanceLifecycle") == "spot" if "InstanceLifecycle" in detail or told else None,
        image=get_str(member, "ImageId") or get_str(detail, "ImageId"),
        template_version=get_str(get_map(member, "LaunchTemplate"), "Version"),
        protected=get_bool(member, "ProtectedFromScaleIn"),
        standby_phase=StandbyPhase(standby_phase) if standby_phase in tuple(StandbyPhase) else None,
        standby_phase_since=began,
        lacks_cluster_tag=bool(tags) and well_known.CLUSTER_TAG not in tags,
        reservation=held if held == targets.single or get_str(detail, "InstanceLifecycle") == "capacity-block" else "",
        current=current,
    )


def _first_launched(detail: Json) -> datetime | None:
    """Return when the primary interface was attached. Every start resets LaunchTime, but that interface stays."""
    attachments = [get_map(interface, "Attachment") for interface in get_maps(detail, "NetworkInterfaces")]
    times = (get_time(each, "AttachTime") for each in attachments if get_int(each, "DeviceIndex") == 0)
    return min(filter(None, times), default=None)


def _other_addresses(detail: Json) -> tuple[str, ...]:
    """Leave out each interface's secondary addresses, which the VPC CNI gives to pods by the hundred."""
    addresses = {get_str(detail, key) for key in ("PublicIpAddress", "PublicDnsName", "Ipv6Address")}
    for interface in get_maps(detail, "NetworkInterfaces"):
        addresses |= {get_str(interface, "PrivateIpAddress"), get_str(interface, "PrivateDnsName")}
        addresses |= {get_str(address, "Ipv6Address") for address in get_maps(interface, "Ipv6Addresses")[:1]}
    return tuple(sorted(addresses - {"", get_str(detail, "PrivateIpAddress"), get_str(detail, "PrivateDnsName")}))


def _came_from(member: Json, detail: Json, wanted: TemplateRef, version: Json) -> bool:
    used = origin_of(member, tags_of(detail))
    if (used.id and wanted.id and used.id != wanted.id) or get_str(member, "LaunchConfigurationName"):
        return not wanted.id and not wanted.name
    if used.version.isdecimal():
        return used.version == get_str(version, "VersionNumber", wanted.version)
    launched, created = get_time(detail, "LaunchTime"), get_time(version, "CreateTime")
    return not launched or not created or launched >= created


def _tags_instances(group: Json, templates: Sequence[Json]) -> bool:
    propagated = any(
        tag.get("Key") == well_known.CLUSTER_TAG and get_bool(tag, "PropagateAtLaunch")
        for tag in get_maps(group, "Tags")
    )
    return propagated or all(
        any(
            spec.get("ResourceType") == "instance" and well_known.CLUSTER_TAG in tags_of(spec)
            for spec in get_maps(data, "TagSpecifications")
        )
        for data in templates
    )


def _is_weighted(group: Json) -> bool:
    overrides = get_maps(get_map(group, "MixedInstancesPolicy", "LaunchTemplate"), "Overrides")
    return get_str(group, "DesiredCapacityType", "units") != "units" or any(
        get_str(override, "WeightedCapacity", "1") != "1" for override in overrides
    )
