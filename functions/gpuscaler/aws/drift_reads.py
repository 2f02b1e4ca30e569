"""Reads what only tells whether a node is outdated: the versions that instances came from, and images' parameters.

A reconcile goes on without any that it cannot read.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.aws.drift import ResolvedImage, is_parameter, origin_of
from gpuscaler.aws.failing_calls import is_lasting
from gpuscaler.aws.replies import Replies, tags_of
from gpuscaler.aws.templates import TemplateRef, find_version, template_refs
from gpuscaler.clock import Clock
from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.log import logger
from gpuscaler.parsing.fields import Json, get_map, get_maps, get_str

ASK_AGAIN_AFTER = timedelta(minutes=15)
"""How long a refusal stands, and how long a parameter's last answer stands in while its reads fail."""


class DriftReads:
    def __init__(self, aws: Aws, clock: Clock) -> None:
        self._aws, self._clock = aws, clock
        self._origins: dict[TemplateRef, Json] = {}
        self._images: dict[str, tuple[datetime, ResolvedImage]] = {}
        self._refused: dict[object, datetime] = {}

    def add_to(self, replies: Replies) -> None:
        """Add to replies that have the groups, their templates and their instances."""
        now = self._clock.now()
        self._refused = {key: at for key, at in self._refused.items() if now - at < ASK_AGAIN_AFTER}
        self._images = {name: last for name, last in self._images.items() if now - last[0] < ASK_AGAIN_AFTER}
        origins, parameters = _origins(replies), _parameters(replies)
        self._origins = {
            ref: version
            for ref in origins
            if (version := self._origins.get(ref) or find_version(ref, replies.templates))
        }
        unread = sorted(origins - self._origins.keys() - self._refused.keys())
        unresolved = sorted(parameters.keys() - self._refused.keys())
        instances = frozenset(str(instance.get("InstanceId")) for instance in replies.instances)
        # The threads share one client, which is made only if it is needed.
        if unread or unresolved:
            with aws_errors("reading launch templates"):
                ec2 = self._aws.ec2_once

        def read(ref: TemplateRef) -> None:
            with self._optional(ref, f"reading {ref}, which an instance came from"):
                reply = ec2.describe_launch_template_versions(LaunchTemplateId=ref.id, Versions=[ref.version])
                if version := find_version(ref, reply["LaunchTemplateVersions"]):
                    self._origins[ref] = version
                else:
                    self._refused[ref] = now

        def resolve(name: str) -> None:
            ref = parameters[name]
            with self._optional(name, f"reading the image of {name}, which needs ssm:GetParameters on it"):
                reply = ec2.describe_launch_template_versions(
                    LaunchTemplateId=ref.id, Versions=[ref.version], ResolveAlias=True
                )
                image = _image_of(find_version(ref, reply["LaunchTemplateVersions"]))
                if image and not is_parameter(image):
                    self._images[name] = now, ResolvedImage(image, instances)

        self._aws.each(read, unread)
        self._aws.each(resolve, unresolved)
        replies.origins = list(self._origins.values())
        replies.resolved = {name: image for name, (_, image) in self._images.items() if name not in self._refused}

    @contextmanager
    def _optional(self, subject: object, what: str) -> Iterator[None]:
        try:
            with aws_errors(what):
                yield
        except (UnavailableError, InputError) as error:
            logger.warning(f"an outdated node may go unnoticed: {error}")
            if isinstance(error, UnavailableError) and is_lasting(error):
                self._refused[subject] = self._clock.now()


def _origins(replies: Replies) -> set[TemplateRef]:
    """Return the numbered versions that the groups' instances came from."""
    details, found = {instance.get("InstanceId"): instance for instance in replies.instances}, set()
    for group in replies.groups:
        with suppress(InputError):
            for member in get_maps(group, "Instances"):
                found.add(origin_of(member, tags_of(details.get(member.get("InstanceId"), {})))._replace(name=""))
    return {ref for ref in found if ref.id and ref.version.isdecimal()}


def _parameters(replies: Replies) -> dict[str, TemplateRef]:
    """Return each parameter that a group takes its image from, with one numbered version that names it."""
    found = {}
    for group in replies.groups:
        with suppress(InputError):
            for _, ref in template_refs(group):
                if (version := find_version(ref, replies.templates)) and is_parameter(name := _image_of(version)):
                    found[name] = TemplateRef(
                        get_str(version, "LaunchTemplateId"), "", get_str(version, "VersionNumber")
                    )
    return found


def _image_of(version: Json | None) -> str:
    return get_str(get_map(version or {}, "LaunchTemplateData"), "ImageId")
