"""Print the cluster objects that the settings need."""

from dataclasses import replace
from pathlib import Path

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.cli import live
from gpuscaler.cli.inputs import read_settings
from gpuscaler.deploy.rbac import manifest
from gpuscaler.errors import InputError, RefusedError


def print_manifest(config: Path | None, stack: str | None) -> None:
    """Print the manifest. With a file it calls nothing, so that a pipeline needs no credentials."""
    if config and stack:
        raise InputError("--config and --stack each give the settings for the manifest; leave one out")
    settings = read_settings(config)
    if not config:
        aws = live.live_aws(settings)
        located = live.locate_with_optional_cluster(aws, settings, stack)
        # An outage still fails the command, since the default manifest would take rights from a deployed stack.
        if located.failure and not stack and not _is_configured(aws):
            located = replace(located, failure=RefusedError("there are no AWS credentials, or no region", ""))
        settings = live.choose_settings(None, settings, located)
    print(manifest(settings), end="")


def _is_configured(aws: Aws) -> bool:
    with aws_errors("finding the AWS credentials"):
        return bool(aws.session.region_name and aws.session.get_credentials())
