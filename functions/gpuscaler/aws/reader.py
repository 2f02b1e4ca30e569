"""Reads the account afresh for each reconcile. Only what cannot change is remembered.

That is instance types, and the numbered versions of launch templates that are named by id.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuscaler.aws.activities import activity_of
from gpuscaler.aws.catalogue import parse_instance_type
from gpuscaler.aws.clients import Aws, aws_errors, batches
from gpuscaler.aws.confirmation import with_notices
from gpuscaler.aws.descriptions import Descriptions
from gpuscaler.aws.drift_reads import DriftReads
from gpuscaler.aws.failing_calls import FailingCalls, is_lasting
from gpuscaler.aws.groups import build_account, is_running, opted_in
from gpuscaler.aws.interruptions import notices_in
from gpuscaler.aws.replies import Replies, node_group_of, tags_of
from gpuscaler.aws.reservations import find_reservation
from gpuscaler.aws.templates import TemplateRef, template_refs
from gpuscaler.clock import Clock
from gpuscaler.errors import InputError, LastingError, UnavailableError
from gpuscaler.log import logger
from gpuscaler.model.group import InstanceType, Mode
from gpuscaler.model.reservation import Reservation
from gpuscaler.model.snapshot import Account
from gpuscaler.model.well_known import CLUSTER_TAG, MODE_TAG
from gpuscaler.parsing.fields import Json

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import FilterTypeDef


class IncompleteAccountError(UnavailableError):
    """A read about one group failed, and is to be retried. `account` has the rest, with that group closed."""

    def __init__(self, message: str, account: Account) -> None:
        super().__init__(message)
        self.account = account


class AccountReader:
    def __init__(self, aws: Aws, cluster: str | None, failing_calls: FailingCalls, clock: Clock) -> None:
        self._aws = aws
        self._cluster = cluster
        self._failing_calls = failing_calls
        self._types: dict[str, InstanceType] = {}
        self._asked: set[str] = set()
        self._versions: dict[TemplateRef, list[Json]] = {}
        self._descriptions = Descriptions(aws)
        self._drift_reads = DriftReads(aws, clock)
        self._with_refresh: set[str] = set()
        self._failure = ""

    def read(self, notice_events: Sequence[Json] = ()) -> Account:
        replies, self._failure = Replies(groups=self.groups(), lists_instances=True), ""
        self._read_templates(replies)
        self._read_node_groups(replies)
        self._descriptions.add_to(replies)
        self._read_warm_pools(replies)
        ids = [instance["InstanceId"] for group in replies.groups for instance in group.get("Instances", ())]
        replies.instances = self._instances(ids)
        self._drift_reads.add_to(replies)
        self._read_activities(replies)
        self._read_refreshes(replies)
        replies.activities += filter(None, map(activity_of, notice_events))
        account = build_account(replies, self._types)
        if missing := sorted({name for group in account.groups for name in group.types} - self._asked):
            self._read_types(missing)
            account = build_account(replies, self._types)
        reservations = {
            reservation.id: reservation
            for reservation in self._aws.each(self._read_reservation, list(account.reservations))
        }
        told = [notice for event in notice_events for notice in notices_in(event)]
        account = with_notices(replace(account, reservations=reservations), told, replies.instances, self._aws)
        if self._failure:
            raise IncompleteAccountError(self._failure, account)
        return account

    def power_of(self, ids: Sequence[str]) -> dict[str, str]:
        return {instance["InstanceId"]: instance["State"]["Name"] for instance in self._instances(ids)}

    def groups(self, *names: str) -> list[Json]:
        """Read the groups that have opted in, or only the named ones among them."""
        tagged: FilterTypeDef = {"Name": "tag-key", "Values": [CLUSTER_TAG]}
        with aws_errors("reading the Auto Scaling groups"):
            paginator = self._aws.autoscaling.get_paginator("describe_auto_scaling_groups")
            if names:
                pages = paginator.paginate(AutoScalingGroupNames=names)
            else:
                pages = paginator.paginate(Filters=[tagged], PaginationConfig={"PageSize": 100})
            return opted_in([group for page in pages for group in page["AutoScalingGroups"]], self._cluster)

    @contextmanager
    def _about_one_group(self, what: str) -> Iterator[None]:
        """Raise LastingError if the read fails, so that the other reads go on without it.

        An error that is to be retried also fails `read` at its end, or a more expensive group would launch instead.
        """
        try:
            with self._failing_calls.retried(what), aws_errors(what):
                yield
        except UnavailableError as error:
            if not isinstance(error, LastingError):
                self._failure = str(error)
            raise LastingError(str(error)) from None

    def _read_templates(self, replies: Replies) -> None:
        refs: set[TemplateRef] = set()
        for group in replies.groups:
            with suppress(InputError):
                refs |= {ref for _, ref in template_refs(group) if ref.id or ref.name}
        self._versions = {ref: versions for ref, versions in self._versions.items() if ref in refs}
        replies.templates.extend(version for versions in self._versions.values() for version in versions)
        with aws_errors("reading launch templates"):
            ec2 = self._aws.ec2

        def read(ref: TemplateRef) -> None:
            which: dict[str, Any] = {"LaunchTemplateId": ref.id} if ref.id else {"LaunchTemplateName": ref.name}
            try:
                with self._about_one_group(f"reading its {ref}"):
                    reply = ec2.describe_launch_template_versions(Versions=[ref.version], **which)
                replies.templates.extend(versions := reply["LaunchTemplateVersions"])
                # A name can pass to a new template, and which version is the default can change.
                if versions and ref.id and ref.version.isdecimal():
                    self._versions[ref] = [{**version, "DefaultVersion": False} for version in versions]
            except LastingError as error:
                replies.refusals[ref] = str(error)

        self._aws.each(read, sorted(refs - self._versions.keys()))

    def _read_node_groups(self, replies: Replies) -> None:
        if not (names := sorted(set(filter(None, map(node_group_of, replies.groups))))):
            return
        eks = self._aws.eks

        def read(name: tuple[str, str]) -> None:
            try:
                with self._about_one_group(f"reading the managed node group {name[1]}"):
                    replies.node_groups.append(
                        eks.describe_nodegroup(clusterName=name[0], nodegroupName=name[1])["nodegroup"]
                    )
            except LastingError as error:
                logger.warning(str(error))

        self._aws.each(read, names)

    def _read_reservation(self, name: str) -> Reservation:
        """Read one reservation to a call, since an id that EC2 no longer knows fails the whole call."""
        try:
            with self._about_one_group(f"reading the reservation {name}"):
                reply = self._aws.ec2.describe_capacity_reservations(CapacityReservationIds=[name])
        except LastingError as error:
            return Reservation(name, unknown_because=str(error))
        return find_reservation(name, reply["CapacityReservations"], "EC2 does not list it")

    def _read_warm_pools(self, replies: Replies) -> None:
        """Read the warm pools.

        A warming instance may register a Node, and only this call tells which group it is in.
        """
        for name in (group["AutoScalingGroupName"] for group in replies.groups if group.get("WarmPoolConfiguration")):
            try:
                with self._about_one_group(f"reading the warm pool of group {name}"):
                    paginator = self._aws.autoscaling.get_paginator("describe_warm_pool")
                    pages = paginator.paginate(AutoScalingGroupName=name)
                    replies.warmed[name] = [instance for page in pages for instance in page.get("Instances", ())]
            except LastingError as error:
                logger.warning(str(error))

    def _instances(self, ids: Sequence[str]) -> list[Json]:
        found: list[Json] = []
        with aws_errors("reading the instances"):
            for batch in batches(ids, 200):
                # Use a filter, since InstanceIds fails the whole call for an instance too new to be known.
                pages = self._aws.ec2.get_paginator("describe_instances").paginate(
                    Filters=[{"Name": "instance-id", "Values": batch}]
                )
                found += [instance for page in pages for held in page["Reservations"] for instance in held["Instances"]]
        return found

    def _read_activities(self, replies: Replies) -> None:
        """Read the scaling activities of the groups that are short of instances."""

        def read(name: str) -> None:
            try:
                with aws_errors(f"reading the activities of group {name}"):
                    reply = self._aws.autoscaling.describe_scaling_activities(AutoScalingGroupName=name, MaxRecords=100)
                replies.activities.extend(reply["Activities"])
            except UnavailableError as error:
                logger.warning(f"a failed launch may go unnoticed for now: {error}")

        def is_short(group: Json) -> bool:
            states = [instance["LifecycleState"] for instance in group.get("Instances", ())]
            return bool(group["DesiredCapacity"] > sum(state.startswith(("InService", "Pending")) for state in states))

        self._aws.each(read, [group["AutoScalingGroupName"] for group in replies.groups if is_short(group)])

    def _read_refreshes(self, replies: Replies) -> None:
        """Read the latest instance refreshes of the `scale` groups that have instances.

        A refresh that goes unseen waits for protected instances and ends no work. So a failure is only logged, and the
        client is the one that does not retry.
        """

        def read(name: str) -> None:
            try:
                with aws_errors(f"reading the instance refreshes of group {name}"):
                    reply = self._aws.autoscaling_unretried.describe_instance_refreshes(
                        AutoScalingGroupName=name, MaxRecords=10
                    )
                replies.refreshes.extend(reply["InstanceRefreshes"])
                if any(map(is_running, reply["InstanceRefreshes"])):
                    self._with_refresh.add(name)
                else:
                    self._with_refresh.discard(name)
            except UnavailableError as error:
                logger.warning(f"an instance refresh may go unnoticed for now: {error}")
                if not is_lasting(error) and name in self._with_refresh:
                    replies.maybe_refreshing.add(name)

        ours = [
            group for group in replies.groups if group.get("Instances") and tags_of(group).get(MODE_TAG) == Mode.SCALE
        ]
        self._aws.each(read, [group["AutoScalingGroupName"] for group in ours])

    def _read_types(self, names: list[str]) -> None:
        try:
            with aws_errors("reading instance types"):
                for batch in batches(names, 100):
                    pages = self._aws.ec2.get_paginator("describe_instance_types").paginate(
                        Filters=[{"Name": "instance-type", "Values": batch}]
                    )
                    found = [parse_instance_type(item) for page in pages for item in page["InstanceTypes"]]
                    self._types |= {instance_type.name: instance_type for instance_type in found}
        except (UnavailableError, InputError) as error:
            logger.warning(f"using the bundled catalogue: {error}")
            if isinstance(error, UnavailableError) and not is_lasting(error):
                return
        self._asked.update(names)
