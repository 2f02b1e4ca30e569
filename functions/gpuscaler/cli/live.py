"""Connects to the user's own cluster and account, through KUBECONFIG and the usual AWS variables."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import boto3

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.aws.descriptions import Descriptions
from gpuscaler.aws.groups import build_account
from gpuscaler.aws.prices_and_quotas import refreshed_facts
from gpuscaler.aws.replies import Replies
from gpuscaler.cli import deployed, identity
from gpuscaler.cli.inputs import read_settings, with_named_cluster
from gpuscaler.cli.node_pools import list_node_pools
from gpuscaler.cli.pools import with_pools
from gpuscaler.cli.stacks import Stack, find_stacks, only
from gpuscaler.clock import Clock
from gpuscaler.errors import GpuscalerError, InputError, RefusedError, UnavailableError
from gpuscaler.kube import kubeconfig
from gpuscaler.kube.client import FORBIDDEN, KubeClient
from gpuscaler.kube.transport import HttpTransport
from gpuscaler.log import logger
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.state import State
from gpuscaler.parsing.fields import Json
from gpuscaler.parsing.text import one_line
from gpuscaler.reconcile.clients import Clients
from gpuscaler.reconcile.observe import observe


def warn(message: str) -> None:
    print(f"gpuscaler: {one_line(message, 1000)}", file=sys.stderr)


def connect(config: Path | None, stack: str | None = None) -> Clients:
    """Return the clients and settings of a command that reads or changes a live cluster.

    The settings are those of `config`, or else the deployed ones. The wrong account or kubeconfig is refused.
    """
    given = read_settings(config)
    clients, server = live_clients(given)
    reconciler = deployed.last_reconciler(clients.kube, clients.clock)
    return replace(
        clients, settings=choose_settings(config, given, locate(clients.aws, given, stack, server, reconciler))
    )


@dataclass(frozen=True)
class Located:
    """Where a cluster's gpuscaler runs."""

    stacks: Sequence[Stack]
    reconciler: deployed.Reconciler | None
    failure: GpuscalerError | None
    """Why the stacks could not be read."""

    def stack(self) -> Stack | None:
        if self.failure:
            raise self.failure
        return only(self.stacks)


def locate(
    aws: Aws, given: Settings, name: str | None, server: str = "", reconciler: deployed.Reconciler | None = None
) -> Located:
    """Find the stacks that the settings, `--stack` and the kubeconfig can mean. Refuse them if they disagree."""
    identity.check_account(aws, given)
    identity.check_server(aws, given.cluster, server)
    if reconciler and reconciler.is_running:
        identity.check_reconciler(aws, given.cluster, reconciler.info)
    elif reconciler and given.cluster not in (None, reconciler.info.cluster):
        reconciler = None
    try:
        stacks = find_stacks(aws, given.cluster or (reconciler.info.cluster if reconciler else None), name)
    except UnavailableError as error:
        return Located([], reconciler, error)
    if name and reconciler and reconciler.info.runs_in == "run":
        reconciler = None
    if not given.cluster:
        if name and len(stacks) == 1:
            identity.check_server(aws, stacks[0].cluster, server)
        stacks = [stack for stack in stacks if not identity.is_another_cluster(aws, stack.cluster, server)]
    return Located(stacks, reconciler, None)


def locate_with_optional_cluster(aws: Aws, given: Settings, name: str | None) -> Located:
    """Find the stacks for a command that needs no cluster. It asks the kubeconfig only if nothing else names one."""
    server, reconciler = "", None
    if not given.cluster and not name:
        with suppress(UnavailableError):
            clients, server = live_clients(given)
            reconciler = deployed.last_reconciler(clients.kube, clients.clock)
    return locate(aws, given, name, server, reconciler)


def stack_output(config: Path | None, name: str | None, output: str, reader: str, what: str) -> tuple[Aws, str]:
    """Return the account, and the output that says where its stack keeps `what`, which `reader` asks for."""
    settings = read_settings(config)
    aws = live_aws(settings)
    stack = locate_with_optional_cluster(aws, settings, name).stack()
    if not stack:
        whose = f" for the cluster {settings.cluster}" if settings.cluster else ""
        raise InputError(
            f"{reader} reads a stack's {what}, and this account has no stack{whose} in {aws.session.region_name}"
        )
    if output not in stack.outputs:
        raise InputError(f"the stack {stack.name} has no {what} yet; it is {stack.status}")
    if not config and not name:
        warn(f"reading the {what} of the stack {stack.name}")
    return aws, stack.outputs[output]


def choose_settings(config: Path | None, given: Settings, located: Located, say: deployed.Say = warn) -> Settings:
    """Return the file's settings, with a warning if others are deployed. With no file, return the deployed ones."""
    if not config:
        found = deployed.sources(only(located.stacks), located.reconciler)
        return with_named_cluster(deployed.deployed_settings(found, located.failure, say), "the deployed settings")
    stack = located.stacks[0] if len(located.stacks) == 1 else None
    deployed.warn_of_differences(config, given, deployed.sources(stack, located.reconciler), say)
    return given


def live_aws(settings: Settings) -> Aws:
    with aws_errors("finding the AWS profile"):
        # The AWS CLI reads AWS_REGION, and boto3 alone does not.
        return Aws(boto3.Session(region_name=settings.stack.region or os.environ.get("AWS_REGION") or None))


def live_clients(settings: Settings) -> tuple[Clients, str]:
    """Return clients that nothing has checked yet, and the API server's address."""
    clock = Clock()
    endpoint = kubeconfig.from_environment(clock)
    return Clients(settings, KubeClient(HttpTransport(endpoint), clock), live_aws(settings), clock), endpoint.server


def snapshot_of(clients: Clients, everything: bool = False, pools: bool = False) -> Snapshot:
    try:
        state = clients.store.read().state
    except RefusedError as error:
        if error.code != FORBIDDEN:
            raise
        logger.warning(f"planning without the stored state: {error}")
        state = State()
    snapshot = observe(clients, state, everything=everything or pools)
    if pools:
        snapshot = with_pools(snapshot, clients.settings, partial(_describe, clients.aws))
    facts = refreshed_facts(clients.aws, snapshot.account.groups, state.facts, snapshot.now, lambda: True)
    return replace(snapshot, state=state.but(facts=facts))


def _describe(aws: Aws, replies: Replies) -> None:
    """Read the zones, images and reservations that undeployed groups name."""
    Descriptions(aws).add_to(replies)
    for name in build_account(replies, {}).reservations:
        try:
            with aws_errors(f"reading the reservation {name}"):
                reply = aws.ec2.describe_capacity_reservations(CapacityReservationIds=[name])
            replies.reservations += reply["CapacityReservations"]
        except UnavailableError as error:
            warn(str(error))


def node_pools_of(clients: Clients) -> list[Json]:
    """Return Karpenter's NodePools. If they cannot be read, warn and return none."""
    try:
        return list_node_pools(clients.kube)
    except UnavailableError as error:
        warn(f"planning without Karpenter's NodePools: {error}")
        return []
