"""The commands and their flags. Each imports its own work, so `plan` does not wait for what `replay` needs."""

import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuscaler.cli.cluster_flag import add_cluster_flag
from gpuscaler.errors import GpuscalerError, InputError
from gpuscaler.parsing.text import one_line

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


class Log(StrEnum):
    TIMELINE = "timeline"
    JSON = "json"


class HistoryOutput(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


Files = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Saved kubectl or AWS CLI output, manifests, or a recording; - is standard input. Default: read live.",
    ),
]
SavedFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Saved kubectl or AWS CLI output, or a recording; - is standard input. Default: read live.",
    ),
]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings, as YAML or JSON. Live, the default is those deployed.")
]
StackName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The CloudFormation stack, if several could be meant.")
]
At = Annotated[str | None, typer.Option(metavar="TIME", help="The time that the files were saved, as RFC 3339.")]
Pools = Annotated[bool, typer.Option("--pools", help="Use the pools of --config as if they were deployed.")]
Live = Annotated[bool, typer.Option("--live", help="Plan the manifests in FILE against the live cluster.")]
Format = Annotated[Output, typer.Option("--output", "-o", help="Tables for people, or JSON for scripts.")]


def _print_release(asked: bool) -> None:
    if asked:
        from gpuscaler.release import release

        print(f"gpuscaler {release()}")
        raise typer.Exit


@app.callback()
def _about(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_release, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    """A GPU node autoscaler for Kubernetes on AWS."""
    if context.invoked_subcommand != "run":
        from gpuscaler.cli.run_log import plain_log

        context.with_resource(plain_log())


@app.command()
def plan(
    files: Files = None,
    *,
    config: Config = None,
    at: At = None,
    output: Format = Output.TABLE,
    stack: StackName = None,
    pools: Pools = False,
    live: Live = False,
) -> None:
    """Show what one reconcile would do now, and why. It changes nothing."""
    from gpuscaler.cli import inputs
    from gpuscaler.cli.node_pools import with_node_pools
    from gpuscaler.decide.pipeline import decide

    # Nothing here makes cycles, and on a large dump the collector would take a third of the time.
    gc.disable()
    with _exit_on_error():
        snapshot, settings, node_pools, findings = inputs.read_inputs(
            files or [], config, at, stack=stack, pools=pools, live=live
        )
        made = with_node_pools(decide(snapshot, settings, advise=True), node_pools(), snapshot)
        made = replace(made, findings=(*findings, *made.findings))
    if output is Output.JSON:
        from gpuscaler.model.plan_format import plan_json

        print(plan_json(made))
    else:
        from gpuscaler.cli.plan_tables import print_plan

        print_plan(made)
    if settings.pools and not made.groups:
        print(f"gpuscaler: {config} has pools; add --pools to plan with them before a deploy", file=sys.stderr)
    gc.freeze()  # Otherwise the collector would search everything once, on the way out.
    gc.enable()


@app.command()
def status(
    files: SavedFiles = None,
    *,
    config: Config = None,
    at: At = None,
    output: Format = Output.TABLE,
    stack: StackName = None,
) -> None:
    """Show who holds the GPUs, what they cost, and what is wasted. It changes nothing."""
    import json

    from gpuscaler.cli import inputs
    from gpuscaler.cli.status import status_text
    from gpuscaler.status.summary import status_document, status_of

    with _exit_on_error():
        read = inputs.read_inputs(files or [], config, at, stack=stack, as_it_is=True)
        found = status_of(read.snapshot, read.settings)
    print(json.dumps(status_document(found), indent=2) if output is Output.JSON else status_text(found))


@app.command()
def explain(
    subject: Annotated[str, typer.Argument(metavar="NAMESPACE/POD|node/NAME")],
    files: Files = None,
    *,
    config: Config = None,
    at: At = None,
    stack: StackName = None,
    pools: Pools = False,
    live: Live = False,
) -> None:
    """Say why a pod waits, group by group, or why a node is unusable."""
    from gpuscaler.cli import inputs
    from gpuscaler.cli.explain import print_explanation

    with _exit_on_error():
        snapshot, settings, _, findings = inputs.read_inputs(
            files or [], config, at, everything=True, stack=stack, pools=pools, live=live
        )
        for finding in findings:
            print(f"gpuscaler: {finding.why.text}", file=sys.stderr)
        print_explanation(subject, snapshot, settings)


@app.command()
def doctor(config: Config = None, stack: StackName = None) -> None:
    """Check an installation, and say how to fix each failure. It changes nothing."""
    from gpuscaler.cli.doctor.checks import print_checks

    with _exit_on_error():
        passed = print_checks(config, stack)
    raise typer.Exit(0 if passed else 1)


@app.command()
def manifest(config: Config = None, stack: StackName = None) -> None:
    """Print the cluster objects that the settings need, for kubectl apply."""
    from gpuscaler.cli.manifest import print_manifest

    with _exit_on_error():
        print_manifest(config, stack)


@app.command()
def run(
    config: Config = None,
    stack: StackName = None,
    queue: Annotated[
        str | None, typer.Option(metavar="URL", help="An SQS queue of its own that gets EC2's warnings.")
    ] = None,
    log: Annotated[Log | None, typer.Option(help="Default: a timeline on a terminal, and otherwise JSON.")] = None,
) -> None:
    """Watch and scale a live cluster from this process, until interrupted. No stack is needed."""
    from gpuscaler.cli.run import run_until_interrupted
    from gpuscaler.cli.run_log import log_as_timeline

    if log is Log.TIMELINE or (log is None and sys.stderr.isatty()):
        log_as_timeline()
    with _exit_on_error():
        run_until_interrupted(config, stack, queue)


@app.command()
def request(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The same name replaces the request.")],
    *,
    pods: Annotated[int | None, typer.Option(metavar="N", help="How many pods to keep room for.")] = None,
    requests: Annotated[str | None, typer.Option(metavar="KEY=VALUE,...", help="What each pod requests.")] = None,
    group: Annotated[str | None, typer.Option(metavar="GLOB", help="Use only these groups.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="As RFC 3339. Default: now.")] = None,
    span: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 2h, from its start.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Its end, in place of --for.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="End the request.")] = False,
    config: Config = None,
    stack: StackName = None,
) -> None:
    """Keep room for pods that are yet to come, until they have come or the time is up."""
    from gpuscaler.cli.request import change_request, parse_requests

    with _exit_on_error():
        shape = {"pods": pods, "requests": None if requests is None else parse_requests(requests), "group": group}
        change_request(
            config, stack, {"name": name, "cancel": cancel, "from": start, "for": span, "until": until} | shape
        )


@app.command()
def pause(
    span: Annotated[str, typer.Option("--for", metavar="DURATION", help="How long, such as 30m or 2h.")],
    removals_only: Annotated[bool, typer.Option("--removals-only", help="Go on launching.")] = False,
    config: Config = None,
    stack: StackName = None,
) -> None:
    """Stop launching and removing nodes for a time, with no deploy."""
    from gpuscaler.cli import pause as pausing
    from gpuscaler.cli.live import connect

    with _exit_on_error():
        length = pausing.read_span(span)
        print(pausing.pause(connect(config, stack), length, removals_only))


@app.command()
def resume(config: Config = None, stack: StackName = None) -> None:
    """End a pause."""
    from gpuscaler.cli import pause as pausing
    from gpuscaler.cli.live import connect

    with _exit_on_error():
        print(pausing.resume(connect(config, stack)))


@app.command()
def close_breaker(
    group: Annotated[str, typer.Argument(metavar="GROUP")], config: Config = None, stack: StackName = None
) -> None:
    """Let a group launch, and its stopped rollout go on, after you have mended what made its nodes fail."""
    from gpuscaler.cli import pause as pausing
    from gpuscaler.cli.live import connect

    with _exit_on_error():
        print(pausing.close_breaker(connect(config, stack), group))


@app.command()
def cleanup(
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the steps, and change nothing.")] = False,
    keep_tags: Annotated[
        bool, typer.Option("--keep-tags", help="Leave the node-template tags and the label for Cluster Autoscaler.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Remove protection even if a group then ends work.")] = False,
    stack: StackName = None,
) -> None:
    """Remove gpuscaler's scale-in protection, taints, annotations, labels and tags, for uninstalling."""
    from gpuscaler.cli.live import connect
    from gpuscaler.reconcile.cleanup import clean_up

    with _exit_on_error():
        clients = connect(config, stack)
        finished = clean_up(clients, typer.echo, dry_run=dry_run, keep_tags=keep_tags, force=force)
    raise typer.Exit(0 if finished else 1)


@app.command()
def history(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Saved logs, or -. Default: the stack's log.")
    ] = None,
    *,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="RFC 3339, or how long ago: 12h, 7d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Default: now, or the last line.")] = None,
    pod: Annotated[str | None, typer.Option(metavar="NAMESPACE/NAME", help="Only this pod's events.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only this node's, or this instance's.")] = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group's.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace's events and cost.")
    ] = None,
    output: Annotated[
        HistoryOutput, typer.Option("--output", "-o", help="CSV holds the totals.")
    ] = HistoryOutput.TABLE,
    timeline: Annotated[bool, typer.Option("--timeline", help="In CSV, the timeline in place of the totals.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings that name the cluster.")] = None,
    stack: StackName = None,
) -> None:
    """Show the launches, failures, repairs and removals of the last day, and what each namespace cost."""
    from gpuscaler.cli.history import print_history, read_history, read_subject

    with _exit_on_error():
        subject = read_subject(pod, node, group, namespace)
        print_history(read_history(files or [], config, stack, since, until, subject), output, timeline)


@app.command()
def capture(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    config: Config = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Save the stack's recordings from then on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    anonymize: Annotated[bool, typer.Option("--anonymize", help="Replace names, for a public bug report.")] = False,
    stack: StackName = None,
) -> None:
    """Save the current state, or a range of recorded decisions, as a folder that replay takes."""
    from gpuscaler.cli import inputs
    from gpuscaler.cli.capture import capture as save

    with _exit_on_error():
        times = inputs.read_time("--since", since), inputs.read_time("--until", until)
        save(folder, config, stack, *times, anonymize)


@app.command()
def replay(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A scenario such as events/late-plugin, or a capture.")],
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Other settings to run it under.")] = None,
) -> None:
    """Run a scenario through the real handlers and print its timeline, or decide a capture again."""
    from gpuscaler.cli import inputs
    from gpuscaler.cli.compare import print_differences
    from gpuscaler.offline.recording import SUFFIX

    with _exit_on_error():
        if any(folder.glob(f"*{SUFFIX}")) and not (folder / "scenario.yaml").exists():
            raise typer.Exit(0 if print_differences(folder, inputs.read_settings(config) if config else None) else 1)
        try:
            from gpuscaler.cli.replay import print_replay
        except ModuleNotFoundError as error:
            raise InputError(f"replay needs {error.name}: install gpuscaler with its sim extra") from None
        held = print_replay(folder, config)
    raise typer.Exit(0 if held else 1)


@app.command()
def scenario(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A folder that capture saved, or one recording.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The settings file to refer to. Default: the recorded settings.")
    ] = None,
) -> None:
    """Turn a capture into a scenario that you can edit, and keep as a test."""
    with _exit_on_error():
        try:
            from gpuscaler.cli.scenario import print_conversion
        except ModuleNotFoundError as error:
            raise InputError(f"scenario needs {error.name}: install gpuscaler with its sim extra") from None
        print_conversion(capture, folder, config)


@app.command()
def simulate(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="A CSV of jobs, kubectl's pods, or history's JSON.")],
    *,
    config: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Settings. Repeat it to compare.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report with plots.")] = None,
    types: Annotated[
        str | None, typer.Option(metavar="A,B", help="Instance types. Default: g4dn, g6 and what the jobs need.")
    ] = None,
    slices: Annotated[int, typer.Option(min=1, max=1000, help="Slices per GPU.")] = 1,
    days: Annotated[str | None, typer.Option(metavar="FIRST-LAST", help="Only these days, counted from 0.")] = None,
    boot: Annotated[str, typer.Option(metavar="TIME", help="From a launch until the node is Ready.")] = "90s",
    plugin: Annotated[str, typer.Option(metavar="TIME", help="From Ready until it advertises its GPUs.")] = "30s",
    shortage: Annotated[float, typer.Option(min=0, max=1, help="The chance that a type is sold out for an hour.")] = 0,
    spot_loss: Annotated[float, typer.Option(min=0, max=10, help="Spot interruptions per node-hour.")] = 0,
    seed: Annotated[int, typer.Option(help="The random seed for shortages and interruptions.")] = 0,
    pools: Pools = False,
    output: Annotated[Literal["table", "markdown"], typer.Option("--output", "-o", help="How to print it.")] = "table",
    max_cost_rise: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Exit 1 if the second --config costs this much more.")
    ] = None,
    max_wait_rise: Annotated[
        str | None, typer.Option(metavar="PERCENT|TIME", help="Exit 1 if its pods wait this much longer.")
    ] = None,
) -> None:
    """Run a workload through the real decisions in virtual time, and show the bill and the waits."""
    from gpuscaler.cli.simulate import print_simulation, read_conditions, read_limits

    with _exit_on_error():
        conditions = read_conditions(slices, boot, plugin, shortage, spot_loss, seed)
        limits, as_markdown = read_limits(max_cost_rise, max_wait_rise), output == "markdown"
        if not print_simulation(
            trace, days, config or [], types, conditions, report, pools=pools, as_markdown=as_markdown, limits=limits
        ):
            raise typer.Exit(1)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except GpuscalerError as error:
        print(f"gpuscaler: {one_line(str(error), 1000)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


add_cluster_flag(app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="gpuscaler")
