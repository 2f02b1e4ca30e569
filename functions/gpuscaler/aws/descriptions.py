"""Reads and remembers the descriptions that only sharpen a prediction: images, zone ids and what attributes match.

A reconcile goes on without any that it cannot read.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from gpuscaler.aws.clients import Aws, aws_errors, batches
from gpuscaler.aws.failing_calls import is_lasting
from gpuscaler.aws.replies import Replies
from gpuscaler.aws.type_choices import preview_requests
from gpuscaler.errors import UnavailableError
from gpuscaler.log import logger
from gpuscaler.parsing.fields import Json, get_map, get_str


class Descriptions:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._images: list[Json] = []
        self._zones: list[Json] = []
        self._previews: dict[str, list[str]] = {}
        self._asked: set[str] = set()

    def add_to(self, replies: Replies) -> None:
        """Read what the groups and templates among the replies call for, unless it has been asked for already."""
        ids = {get_str(get_map(version, "LaunchTemplateData"), "ImageId") for version in replies.templates}
        for batch in batches(sorted(name for name in ids - self._asked if name.startswith("ami-")), 200):
            with self._optional("reading the images", *batch):
                # Use a filter, since ImageIds fails the whole call for an image that has been deregistered.
                self._images += self._aws.ec2_once.describe_images(
                    Filters=[{"Name": "image-id", "Values": batch}], IncludeDeprecated=True
                ).get("Images", ())
        if zones := {zone for group in replies.groups for zone in group.get("AvailabilityZones", ())} - self._asked:
            with self._optional("reading the zones' ids", *zones):
                self._zones = [*self._aws.ec2_once.describe_availability_zones().get("AvailabilityZones", ())]
        replies.images, replies.zones, replies.previews = self._images, self._zones, self._previews
        for request in sorted(preview_requests(replies) - self._asked):
            with self._optional("reading the types that match a group's attributes", request):
                paginator = self._aws.ec2_once.get_paginator("get_instance_types_from_instance_requirements")
                pages = paginator.paginate(**json.loads(request))
                self._previews[request] = [
                    item["InstanceType"] for page in pages for item in page.get("InstanceTypes", ())
                ]

    @contextmanager
    def _optional(self, what: str, *subjects: str) -> Iterator[None]:
        """Log a failure. Only one that may pass is asked about again."""
        try:
            with aws_errors(what):
                yield
        except UnavailableError as error:
            logger.warning(f"predicting nodes with less to go on: {error}")
            if not is_lasting(error):
                return
        self._asked.update(subjects)
