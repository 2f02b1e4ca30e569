"""Run every check. A check that cannot be made says so, and does not stop the others."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpuscaler.cli import deployed, live
from gpuscaler.cli.doctor import groups, network
from gpuscaler.cli.doctor.result import Health, Result
from gpuscaler.cli.doctor.stack import Installation
from gpuscaler.cli.inputs import read_settings
from gpuscaler.cli.plan_tables import make_console
from gpuscaler.cli.stacks import only
from gpuscaler.decide.pipeline import decide
from gpuscaler.errors import GpuscalerError, InputError, UnavailableError
from gpuscaler.kube import kinds
from gpuscaler.model.settings import Settings
from gpuscaler.model.snapshot import Snapshot
from gpuscaler.model.well_known import CLUSTER_TAG
from gpuscaler.parsing.text import one_line
from gpuscaler.reconcile.clients import Clients

_STYLES = {Health.OK: "green", Health.WARNING: "yellow", Health.FAILED: "red", Health.UNKNOWN: "dim"}


def print_checks(config: Path | None, stack: str | None) -> bool:
    """Print each check's results. Return whether none failed."""
    console, sound = make_console(), True
    for check, (health, message, fix) in _results(config, stack):
        console.print(f"{health:8}", style=_STYLES[health], end="")
        console.print(f"{check:18}{one_line(message, 1000)}", soft_wrap=True)
        if fix:
            console.print(f"{'':26}{'$ ' * (not fix.startswith('add '))}{one_line(fix, 1000)}", soft_wrap=True)
        sound &= health is not Health.FAILED
    return sound


def _results(config: Path | None, stack: str | None) -> Iterator[tuple[str, Result]]:
    """Connect, and yield each result. Only flags, settings and credentials that contradict each other end it early."""
    given = read_settings(config)
    try:
        clients, server = live.live_clients(given)
    except InputError:
        raise
    except Exception as error:
        yield "cluster", _no_cluster(error, given)
        return
    try:
        reconciler = deployed.last_reconciler(clients.kube, clients.clock)
    except Exception:
        reconciler = None  # The checks report what cannot be read.
    located = None
    try:
        located = live.locate(clients.aws, given, stack, server, reconciler)
        clients = replace(clients, settings=live.choose_settings(config, given, located))
    except InputError:
        raise
    except Exception as error:
        located = located or live.Located([], reconciler, UnavailableError(_cause(error)))
        yield "settings", Result(Health.UNKNOWN, f"the deployed ones could not be read: {_cause(error)}")
    yield from checkup(clients, config, located)


def checkup(clients: Clients, config: Path | None, located: live.Located) -> Iterator[tuple[str, Result]]:
    """Yield each result with the name of its check."""
    only(located.stacks)
    snapshot: Snapshot | None = None
    reached = False
    try:
        next(clients.kube.pages(kinds.NODE.path()))
        reached = True
        yield "cluster", Result(Health.OK, "the API server answers")
        snapshot = live.snapshot_of(clients)
    except Exception as error:
        if not reached:
            yield "cluster", _no_cluster(error, clients.settings)
        elif isinstance(error, GpuscalerError):
            fix = "aws sts get-caller-identity" if isinstance(error, UnavailableError) else ""
            yield "account", Result(Health.FAILED, str(error), fix)
        else:
            yield "account", _unknown(error)
    tagged = (group.tags[CLUSTER_TAG] for group in snapshot.account.groups) if snapshot else iter(())
    cluster = clients.settings.cluster or next(tagged, "")
    installation = Installation(clients, cluster or "CLUSTER", config, located)
    checks: dict[str, Callable[[], Iterable[Result]]] = {}
    if reached:
        checks["RBAC"] = partial(installation.rbac, snapshot)
    if snapshot:
        plan = cache(partial(decide, snapshot, clients.settings))
        checks |= {
            "pause": partial(groups.paused, snapshot),
            "groups": lambda: groups.opted_in(plan(), cluster),
            "device plugin": lambda: groups.device_plugin(plan()),
            "quotas": partial(groups.quotas, snapshot),
            "other autoscalers": lambda: groups.competitors(snapshot, plan(), clients),
            "AZRebalance": lambda: groups.rebalancing(plan()),
        }
    if cluster:
        checks["security groups"] = partial(network.node_security_groups, clients, cluster)
    if not installation.needs_stack:
        checks["run"] = installation.run
    elif cluster:
        checks |= {
            "endpoint": installation.endpoint,
            "IAM": partial(installation.iam, snapshot),
            "stack": partial(installation.health, snapshot),
        }
    for name, check in checks.items():
        try:
            for result in check():
                yield name, result
        except Exception as error:
            yield name, _unknown(error)


def _unknown(error: Exception) -> Result:
    return Result(Health.UNKNOWN, f"could not be checked: {_cause(error)}")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, GpuscalerError) else f"{type(error).__name__}: {error}"


def _no_cluster(error: Exception, settings: Settings) -> Result:
    return Result(
        Health.FAILED, _cause(error), f"aws eks update-kubeconfig --name {shlex.quote(settings.cluster or 'CLUSTER')}"
    )
