"""Turns the command line's arguments into settings and a snapshot."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuscaler.cli.cluster_flag import named_cluster
from gpuscaler.clock import Clock
from gpuscaler.errors import InputError
from gpuscaler.kube.kinds import NODE_POOL
from gpuscaler.log import logger
from gpuscaler.model.formatting import abbreviate
from gpuscaler.model.plan import Finding, Severity
from gpuscaler.model.reason import Reason
from gpuscaler.model.settings import MAX_SETTINGS_BYTES, Settings, parse_settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.why import Why
from gpuscaler.offline.dump import ClusterDump, read_bytes
from gpuscaler.parsing.fields import Json, get_time


def read_settings(path: Path | None) -> Settings:
    try:
        settings = parse_settings(read_bytes(path, MAX_SETTINGS_BYTES)) if path else Settings()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return with_named_cluster(settings, str(path))


def with_named_cluster(settings: Settings, source: str) -> Settings:
    """Return the settings with the cluster that --cluster names. Refuse settings that name another."""
    if not (named := named_cluster.get()):
        return settings
    if settings.cluster and settings.cluster != named:
        raise InputError(f"--cluster is {named}, but the cluster is {settings.cluster} in {source}; drop one of them")
    return settings.model_copy(update={"cluster": named})


def read_time(flag: str, value: str | None) -> datetime | None:
    return get_time({flag: value}, flag)


def require_empty_folder(folder: Path) -> None:
    """Refuse a folder to write to unless it is new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not an empty folder")


class Inputs(NamedTuple):
    """What a command decides on."""

    snapshot: Snapshot
    settings: Settings
    node_pools: Callable[[], list[Json]]
    """Reads Karpenter's NodePools from the same files or cluster."""
    findings: Sequence[Finding] = ()
    """What was assumed about the manifests, or not understood."""


_NO_GROUPS = Why(
    Reason.NO_GROUPS,
    "the files hold no group that has opted in; add --live to plan them against your cluster, "
    "or add the output of aws autoscaling describe-auto-scaling-groups",
)


def read_inputs(
    files: Sequence[Path],
    config: Path | None,
    at: str | None,
    everything: bool = False,
    stack: str | None = None,
    *,
    pools: bool = False,
    live: bool = False,
    as_it_is: bool = False,
) -> Inputs:
    """Read the files or the live cluster. `as_it_is` is for a command that plans no manifests."""
    if pools and not config:
        raise InputError("--pools needs --config with a settings file that has pools")
    if files and stack and not live:
        way_out = "leave out the files" if as_it_is else "add --live"
        raise InputError(f"--stack is for a live cluster; {way_out}, or give the settings with --config")
    if files and not live:
        settings = read_settings(config)
        saved, now = ClusterDump(files), read_time("--at", at)
        if as_it_is and (dropped := saved.drop_manifests()):
            logger.warning(f"left out, as only plan and explain take manifests: {abbreviate(dropped)}")
        if saved.recording:
            settings = settings if config else with_named_cluster(saved.recording.settings, "the recording")
            now = now or saved.recording.snapshot.now
        snapshot, findings = saved.snapshot_and_findings(settings, now or Clock().now())
        if pools:
            from gpuscaler.cli.pools import with_pools

            snapshot = with_pools(snapshot, settings, saved.describe)
        node_pools = saved.objects(NODE_POOL)
        if not (snapshot.account.groups or snapshot.account.unreadable or saved.recording):
            findings.append(Finding("cluster", Severity.WARNING, _NO_GROUPS))
        return Inputs(snapshot, settings, lambda: node_pools, findings)
    if at:
        raise InputError(
            "--at sets the clock for saved files, and " + ("not for --live" if files else "none were given")
        )
    saved = ClusterDump(files)
    if saved.holds_a_cluster():
        raise InputError("--live takes manifests, and the files hold saved pods, nodes or AWS output; leave one out")
    from gpuscaler.cli.live import connect, node_pools_of, snapshot_of

    clients = connect(config, stack)
    if files:
        from gpuscaler.cli.live_what_if import snapshot_with

        snapshot, findings = snapshot_with(clients, saved, pools)
        return Inputs(snapshot, clients.settings, partial(node_pools_of, clients), findings)
    return Inputs(snapshot_of(clients, everything, pools), clients.settings, partial(node_pools_of, clients))
