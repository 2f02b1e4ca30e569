"""An AWS account in virtual time: one thin layer that answers gpuscaler's calls, and passes most of them to moto."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import boto3
from botocore import xform_name
from botocore.exceptions import ConnectionClosedError, EndpointConnectionError

from gpuscaler.aws.catalogue import bundled
from gpuscaler.aws.groups import parse_group
from gpuscaler.aws.replies import Replies, tags_of
from gpuscaler.aws.requirements import matching_types
from gpuscaler.aws.templates import template_refs
from gpuscaler.parsing.fields import Json, get_time
from gpuscaler.sim.bus import Bus
from gpuscaler.sim.kubelets import Kubelets
from gpuscaler.sim.launch_templates import DEFAULT_IMAGE, LAUNCH_KEYS, LaunchTemplates
from gpuscaler.sim.moto_session import answered_session, moto_client, refusal
from gpuscaler.sim.notices import Notices
from gpuscaler.sim.reservations import Reservations
from gpuscaler.sim.scaling import Reply, ScalingGroup
from gpuscaler.sim.timeline import Timeline

Disconnect = Literal["start", "request", "reply"]

_UNANSWERED = ("GetProducts", "DescribeSpotPriceHistory", "GetServiceQuota", "DescribeInstanceTypeOfferings")
"""moto lacks prices and quotas, makes up spot prices, and takes seconds to load its offerings."""
_GROUP_KEYS = ("CapacityReservationSpecification", "AvailabilityZoneDistribution")
_FORGOTTEN_AFTER = timedelta(hours=1)
_TEMPLATE_KEYS = (
    *("InstanceType", "UserData", "BlockDeviceMappings", "InstanceMarketOptions", "NetworkInterfaces"),
    *("CapacityReservationSpecification", "CpuOptions", "InstanceRequirements"),
)


def _launching(types: Sequence[str], group: Json, templates: Sequence[Json]) -> list[Json]:
    """Put the cheapest type into the templates of a group that picks by attributes, since moto launches that one."""
    cheapest = {"InstanceType": min(types, key=lambda name: bundled().prices.get(name, math.inf))}
    overridden = {ref.name for override, ref in template_refs(group) if "InstanceRequirements" in override}
    return [
        {**version, "LaunchTemplateData": version["LaunchTemplateData"] | cheapest}
        if version["LaunchTemplateName"] in overridden or "InstanceRequirements" in version["LaunchTemplateData"]
        else version
        for version in templates
    ]


class SimAccount:
    def __init__(self, region: str, timeline: Timeline, kubelets: Kubelets, emit: Callable[[str], None]) -> None:
        self.groups: dict[str, ScalingGroup] = {}
        self.aliases: dict[str, str] = {}
        """From the instance ids of a saved account to moto's."""
        self.revisions: dict[str, str] = {}
        """From each saved group's revision, as a saved state has it, to that of the simulated group."""
        self.details: dict[str, Json] = {}
        """By its saved id, what DescribeInstances said of an instance."""
        self.node_groups: list[Json] = []
        self.answers: dict[str, Callable[..., Reply]] = {}
        """By operation, replies that a test supplies."""
        self._timeline, self._kubelets, self._emit = timeline, kubelets, emit
        self.session = self._open_session(region)
        self.bus = Bus(region)
        self.reservations = Reservations(timeline)
        self.templates = LaunchTemplates(timeline, kubelets)
        self.notices = Notices(self.reservations)
        self.refreshes: dict[str, list[Reply]] = {}
        """By group, the items of DescribeInstanceRefreshes, newest first."""
        self.images: list[Json] = []
        self.zones: list[Json] = []
        """The items of DescribeImages and DescribeAvailabilityZones."""
        self._region = region
        self._not_in_moto: dict[str, Reply] = {}
        self._ended_on_standby: dict[str, datetime] = {}
        self._first_launched: dict[str, datetime] = {}
        self._reads: dict[str, Reply] = {}
        self._stale: tuple[Any, list[Reply]] = (timeline.now(), [])

    def _open_session(self, region: str) -> boto3.Session:
        return answered_session(region, self._timeline, lambda *call: self.answer(*call))

    def moto(self, service: str, operation: str, **parameters: Any) -> Reply:
        """Call moto. It is slow, so its replies to reads are kept until a write that could change them."""
        send: Callable[..., Reply] = getattr(moto_client(self._region, service), xform_name(operation))
        if not operation.startswith("Describe"):
            self._reads = {
                key: reply for key, reply in self._reads.items() if self._outlives(key, operation, parameters)
            }
            return send(**parameters)
        key = f"{operation} {parameters}"
        if key not in self._reads:
            self._reads[key] = send(**parameters)
        return self._reads[key]

    def _outlives(self, read: str, write: str, given: Json) -> bool:
        if read.startswith(("DescribeInstanceType", "DescribeLaunchTemplate")):
            return "LaunchTemplate" not in write or "Type" in read
        instance = given.get("InstanceId") or next(iter(given.get("InstanceIds") or given.get("Resources") or ()), None)
        group = given.get("AutoScalingGroupName") or next(iter(given.get("Tags") or [{}])).get("ResourceId")
        group = group or next((name for name, candidate in self.groups.items() if instance in candidate.launched), None)
        if read.startswith("DescribeInstances"):
            return write.endswith(("UpdateTags", "Protection", "Standby"))
        return bool(group) and read.startswith("DescribeAutoScalingGroups") and repr([group]) not in read

    def add_group(self, saved: Json, templates: Sequence[Json]) -> None:
        """Create a group from an item of describe-auto-scaling-groups, with its instances already up."""
        name = saved["AutoScalingGroupName"]
        parsed = parse_group(
            saved, Replies(templates=list(templates), images=self.images, node_groups=self.node_groups), {}
        )
        self.templates.add_group(saved, templates)
        templates = _launching(parsed.types, saved, templates) if parsed.types else templates
        launch = {key: self._with_templates(saved[key], templates) for key in LAUNCH_KEYS if key in saved}
        self.moto(
            "autoscaling",
            "CreateAutoScalingGroup",
            AutoScalingGroupName=name,
            MinSize=0,
            MaxSize=saved["MaxSize"],
            AvailabilityZones=saved["AvailabilityZones"],
            Tags=[
                {key: tag[key] for key in ("Key", "Value", "PropagateAtLaunch") if key in tag} for tag in saved["Tags"]
            ],
            **launch,
        )
        if suspended := [process["ProcessName"] for process in saved.get("SuspendedProcesses", ())]:
            self.moto("autoscaling", "SuspendProcesses", AutoScalingGroupName=name, ScalingProcesses=suspended)
        sizes = saved["MinSize"], saved["MaxSize"], saved["DesiredCapacity"]
        self.notices.groups[name] = parsed
        target = self.notices.groups[name].reservation or self.notices.groups[name].first_reservation
        self._not_in_moto[name] = {key: saved[key] for key in _GROUP_KEYS if key in saved}
        group = self.groups[name] = ScalingGroup(
            name,
            *sizes,
            self.moto,
            self._timeline,
            self._kubelets,
            self._emit,
            self.templates,
            self.reservations,
            target,
        )
        group.falls_back = bool(self.notices.groups[name].first_reservation)
        group.protects_new = saved.get("NewInstancesProtectedFromScaleIn", False)
        for item in saved.get("Instances", ()):
            self.aliases[item["InstanceId"]] = instance = group.add_instance(item)["InstanceId"]
            launched = get_time(self.details.get(item["InstanceId"], {}), "LaunchTime")
            group.launched[instance] = launched or self._timeline.now() - timedelta(hours=1)
            if image := self.details.get(item["InstanceId"], {}).get("ImageId"):
                self.templates.images[instance] = image
            if item.get("LifecycleState") == "Standby":
                self._set_aside(name, instance, self.details.get(item["InstanceId"], {}))
        ours = parse_group(
            group.describe(), Replies(templates=self.templates.versions, node_groups=self.node_groups), {}
        )
        self.revisions[parsed.revision] = ours.revision

    def _set_aside(self, group: str, instance: str, detail: Json) -> None:
        """Put a saved instance on standby and stop it."""
        which = {"InstanceIds": [instance]}
        self.moto(
            "autoscaling", "EnterStandby", AutoScalingGroupName=group, ShouldDecrementDesiredCapacity=True, **which
        )
        self.moto("ec2", "StopInstances", **which)
        if detail.get("Tags"):
            self.moto("ec2", "CreateTags", Resources=[instance], Tags=detail["Tags"])

    def add_history(self, activities: Sequence[Json], refreshes: Sequence[Json]) -> None:
        for name, group in self.groups.items():
            group.activities += [dict(item) for item in activities if item["AutoScalingGroupName"] == name]
            self.refreshes[name] = [dict(item) for item in refreshes if item["AutoScalingGroupName"] == name]

    def start(self) -> None:
        """Boot the saved instances. One with a saved launch time may still be starting, and any other is up."""
        dated = {self.aliases[name] for name in self.details if name in self.aliases}
        for group in self.groups.values():
            for item in group.in_service():
                instance = item["InstanceId"]
                age = self._timeline.now() - group.launched[instance] if instance in dated else timedelta.max
                self._kubelets.boot(instance, group.name, item["InstanceType"], item["AvailabilityZone"], age)
            group.converge()

    def announce(self, body: str) -> None:
        """Make EC2 confirm this event when it is asked. The event is not sent to the queue."""
        self.notices.announce(body)

    def reclaim(self, instance: str) -> None:
        for group in self.groups.values():
            group.reclaim(instance)

    def terminate_on_standby(self, instance: str) -> None:
        """Terminate an instance through EC2. Its group checks no instance on standby, and so goes on listing it."""
        self._timeline.note("aws", f"{instance} is terminated behind its group's back")
        self._ended_on_standby[instance] = self._timeline.now()
        self._kubelets.halt(instance)

    def go_stale(self, span: timedelta) -> None:
        """Make DescribeAutoScalingGroups report the groups as they are now, for this long."""
        self._stale = self._timeline.now() + span, [group.describe() for group in self.groups.values()]

    def disconnect(self, moment: Disconnect) -> None:
        """Make the next SetDesiredCapacity lose its connection: as it connects, with its request, or with its reply."""
        side = "after" if moment == "reply" else "before"

        def fault(*seen: str) -> None:
            if seen == (side, "autoscaling:SetDesiredCapacity"):
                self._timeline.faults.remove(fault)
                self._timeline.note("aws", f"a resize loses its connection at the {moment}")
                error = EndpointConnectionError if moment == "start" else ConnectionClosedError
                raise error(endpoint_url=f"https://autoscaling.{self._region}.amazonaws.com/")

        self._timeline.faults.append(fault)

    def group_of(self, instance: str) -> ScalingGroup:
        for group in self.groups.values():
            if any(item["InstanceId"] == instance for item in group.describe()["Instances"]):
                return group
        raise refusal(
            "ValidationError", f"Instance Id not found - No managed instance found for instance ID: {instance}"
        )

    def _with_templates(self, spec: Any, templates: Sequence[Json]) -> Any:
        """Return the same launch settings, naming copies of the templates, from which moto launches."""
        if isinstance(spec, list):
            return [self._with_templates(item, templates) for item in spec]
        if not isinstance(spec, dict):
            return spec
        if "LaunchTemplateName" not in spec:
            return {key: self._with_templates(value, templates) for key, value in spec.items()}
        name = spec["LaunchTemplateName"]
        versions = [template for template in templates if template["LaunchTemplateName"] == name]
        named = [version for version in versions if str(version["VersionNumber"]) == spec.get("Version")]
        data = (named or versions)[-1]["LaunchTemplateData"]
        made = self.moto(
            "ec2",
            "CreateLaunchTemplate",
            LaunchTemplateName=f"{name}-{len(self.moto('ec2', 'DescribeLaunchTemplates')['LaunchTemplates']) + 1}",
            LaunchTemplateData={"ImageId": data.get("ImageId", DEFAULT_IMAGE)}
            | {key: data[key] for key in _TEMPLATE_KEYS if key in data},
        )
        return {"LaunchTemplateId": made["LaunchTemplate"]["LaunchTemplateId"], "Version": "$Latest"}

    def answer(self, service: str, operation: str, parameters: dict[str, Any]) -> Reply:
        with self._timeline.call(f"{service}:{operation}"):
            if own := self.answers.get(operation) or getattr(self, f"_{xform_name(operation)}", None):
                return own(parameters)
            if operation in _UNANSWERED:
                raise refusal("NotImplemented", f"the test world has no {operation}")
            return self.moto(service, operation, **parameters)

    def _describe_auto_scaling_groups(self, request: Json) -> Reply:
        until, stale = self._stale
        groups = stale if self._timeline.now() < until else [group.describe() for group in self.groups.values()]
        names = request.get("AutoScalingGroupNames")
        keys = {
            key
            for condition in request.get("Filters", ())
            if condition["Name"] == "tag-key"
            for key in condition["Values"]
        }
        found = [
            item | self._not_in_moto.get(item["AutoScalingGroupName"], {})
            for item in groups
            if (not names or item["AutoScalingGroupName"] in names) and keys <= set(tags_of(item))
        ]
        # One group to a page: AWS may send short pages, and a reader that stops at the first must fail here.
        first = int(request.get("NextToken", 0))
        return {"AutoScalingGroups": found[first : first + 1]} | (
            {"NextToken": str(first + 1)} if found[first + 1 :] else {}
        )

    def _put_events(self, request: Json) -> Reply:
        return self.bus.put_events(request)

    def _describe_images(self, request: Json) -> Reply:
        return {"Images": [image for image in self.images if image["ImageId"] in request["Filters"][0]["Values"]]}

    def _describe_launch_template_versions(self, request: Json) -> Reply:
        return self.templates.describe_versions(request)

    def _describe_nodegroup(self, request: Json) -> Reply:
        saved = [item for item in self.node_groups if item["nodegroupName"] == request["nodegroupName"]]
        return {"nodegroup": saved[0]} if saved else self.moto("eks", "DescribeNodegroup", **request)

    def _describe_availability_zones(self, _: Json) -> Reply:
        return {"AvailabilityZones": self.zones}

    def _get_instance_types_from_instance_requirements(self, request: Json) -> Reply:
        """Answer from the bundled catalogue, as if the region offered every type."""
        arch = {"x86_64": "amd64", "arm64": "arm64"}.get(",".join(request["ArchitectureTypes"]), "")
        names = matching_types(request["InstanceRequirements"], arch, None, on_demand=False)
        return {"InstanceTypes": [{"InstanceType": name} for name in names]}

    def _describe_scaling_activities(self, request: Json) -> Reply:
        return {"Activities": self.groups[request["AutoScalingGroupName"]].activities[: request.get("MaxRecords", 100)]}

    def _describe_capacity_reservations(self, request: Json) -> Reply:
        return {"CapacityReservations": list(map(self.reservations.describe, request["CapacityReservationIds"]))}

    def _describe_instances(self, request: Json) -> Reply:
        added = {
            instance: {"LaunchTime": time, "ImageId": self.templates.images[instance]}
            | self.notices.purchase(instance, group.name)
            for group in self.groups.values()
            for instance, time in group.launched.items()
        }
        now, ended = self._timeline.now(), self._ended_on_standby
        for instance in ended:
            added[instance] |= {"State": {"Name": "terminated"}}
        found = [
            item
            for held in self.moto("ec2", "DescribeInstances")["Reservations"]
            for item in held["Instances"]
            if item["InstanceId"] in request["Filters"][0]["Values"]
            and now - ended.get(item["InstanceId"], now) < _FORGOTTEN_AFTER
        ]
        for item in found:
            first = self._first_launched.get(item["InstanceId"], added[item["InstanceId"]]["LaunchTime"])
            for interface in item.get("NetworkInterfaces", ()):
                interface["Attachment"]["AttachTime"] = first
        return {"Reservations": [{"Instances": [item | added[item["InstanceId"]] for item in found]}]}

    def _describe_spot_instance_requests(self, request: Json) -> Reply:
        return self.notices.describe_spot_requests(request)

    def _describe_instance_status(self, request: Json) -> Reply:
        return self.notices.describe_statuses(request)

    def _describe_instance_refreshes(self, request: Json) -> Reply:
        name = request["AutoScalingGroupName"]
        return {
            "InstanceRefreshes": [{"AutoScalingGroupName": name} | refresh for refresh in self.refreshes.get(name, ())]
        }

    def _create_or_update_tags(self, request: Json) -> Reply:
        new = {tag["Key"] for tag in request["Tags"]}
        keys = new | set(tags_of(self.groups[request["Tags"][0]["ResourceId"]].describe()))
        too_long = any(len(tag["Key"]) > 128 or len(tag["Value"]) > 256 for tag in request["Tags"])
        if len(new) > 25 or sum(not key.startswith("aws:") for key in keys) > 50 or too_long:
            raise refusal("LimitExceeded", "too many tags, or one that is too long")
        return self.moto("autoscaling", "CreateOrUpdateTags", **request)

    def _set_instance_protection(self, request: Json) -> Reply:
        """Set scale-in protection.

        A group that is over its desired size ends the instances that lose their protection.
        """
        group = self.groups[request["AutoScalingGroupName"]]
        states = {item["InstanceId"]: item["LifecycleState"] for item in group.describe()["Instances"]}
        if wrong := [
            instance_id
            for instance_id in request["InstanceIds"]
            if states.get(instance_id) not in ("InService", "Standby")
        ]:
            raise refusal(
                "ValidationError", f"The instance {wrong[0]} is not in InService or EnteringStandby or Standby"
            )
        reply = self.moto("autoscaling", "SetInstanceProtection", **request)
        group.converge()
        return reply

    def _enter_standby(self, request: Json) -> Reply:
        return self.groups[request["AutoScalingGroupName"]].set_aside(request["InstanceIds"][0], True)

    def _exit_standby(self, request: Json) -> Reply:
        return self.groups[request["AutoScalingGroupName"]].set_aside(request["InstanceIds"][0], False)

    def _stop_instances(self, request: Json) -> Reply:
        [instance] = request["InstanceIds"]
        self._timeline.note("aws", f"{instance} stops")
        self._kubelets.stop(instance)
        if any(item["InstanceId"] == instance for item in self.group_of(instance).in_service()):
            self.reclaim(instance)  # Its group takes it for unhealthy.
        return self.moto("ec2", "StopInstances", **request)

    def _start_instances(self, request: Json) -> Reply:
        [instance] = request["InstanceIds"]
        group = self.group_of(instance)
        if failure := group.failing or group.failing_zones.get(group.zones[instance]):
            raise refusal("InsufficientInstanceCapacity", failure, 500)
        member = next(item for item in group.describe()["Instances"] if item["InstanceId"] == instance)
        self._timeline.note("aws", f"{instance} starts")
        self._first_launched.setdefault(instance, group.launched[instance])
        group.launched[instance] = self._timeline.now()
        self._kubelets.boot(instance, group.name, member["InstanceType"], member["AvailabilityZone"])
        return self.moto("ec2", "StartInstances", **request)

    def _set_desired_capacity(self, request: Json) -> Reply:
        self.groups[request["AutoScalingGroupName"]].resize(request["DesiredCapacity"])
        return {}

    def _terminate_instance_in_auto_scaling_group(self, request: Json) -> Reply:
        instance = request["InstanceId"]
        return self.group_of(instance).terminate(instance, request["ShouldDecrementDesiredCapacity"])
