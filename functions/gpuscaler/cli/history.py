"""Read the stack's log or saved ones, and print what happened and what each namespace cost."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from gpuscaler.cli import live
from gpuscaler.cli.cluster_flag import named_cluster
from gpuscaler.cli.inputs import read_time
from gpuscaler.cli.plan_tables import make_console, print_table
from gpuscaler.clock import Clock
from gpuscaler.errors import InputError
from gpuscaler.history.cloudwatch import read_log_group
from gpuscaler.history.log import Log
from gpuscaler.history.report import CAUSES, History, history_json, history_of
from gpuscaler.history.saved import MAX_LOG_BYTES, read_text
from gpuscaler.history.spreadsheet import timeline_csv, totals_csv
from gpuscaler.history.timeline import Happening, Subject
from gpuscaler.model.formatting import dollars, duration, parse_duration
from gpuscaler.model.usage_line import LONGEST_GAP
from gpuscaler.offline.dump import input_name, read_bytes
from gpuscaler.parsing.fields import rfc3339
from gpuscaler.parsing.text import decode, one_line

_DEFAULT_SPAN = timedelta(hours=24)
_TIME = "%Y-%m-%d %H:%M:%S"


def read_subject(pod: str | None, node: str | None, group: str | None, namespace: str | None) -> Subject:
    """Read the filters. A name may begin with its kind, as `status` and kubectl print it."""
    if pod and pod.count("/") == 2:
        pod = pod.removeprefix("pod/")
    if pod and pod.count("/") != 1:
        raise InputError(f"--pod takes NAMESPACE/NAME, such as default/{pod.rpartition('/')[2]}")
    node, group = (node or "").removeprefix("node/"), (group or "").removeprefix("group/")
    return Subject(pod or None, node or None, group or None, (namespace or "").removeprefix("namespace/") or None)


def read_history(
    files: Sequence[Path],
    config: Path | None,
    stack: str | None,
    since: str | None,
    until: str | None,
    subject: Subject,
) -> History:
    if files and (config or stack or named_cluster.get()):
        raise InputError("--config, --cluster and --stack choose a stack's log; leave them out to read files")
    now, log = Clock().now(), Log()
    start, end = _read_moment("--since", since, now), _read_moment("--until", until, now)
    if not files:
        end = min(end or now, now)
        start = start or end - _DEFAULT_SPAN
    if start and end and start >= end:
        raise InputError(f"--since is {rfc3339(start)}, which is not before the end, {rfc3339(end)}")
    for path in files:
        _read_file(path, log)
    if start and end and not files:
        aws, group = live.stack_output(config, stack, "ReconcileLogs", "with no file, history", "log")
        # The lines on either side say what held at the range's ends, and a line is logged when its reconcile ends.
        read_log_group(aws, group, start - LONGEST_GAP, end + 2 * LONGEST_GAP, log)
    return history_of(log, subject, start, end)


def _read_moment(flag: str, text: str | None, now: datetime) -> datetime | None:
    """Read a time, or a duration before now. A duration may begin with days."""
    try:
        if text and (ago := re.fullmatch(r"(?:([0-9]{1,4})d)?([0-9.hms]*[hms])?", text)):
            return now - timedelta(days=int(ago[1] or 0)) - parse_duration(ago[2] or "0")
        return read_time(flag, text)
    except (ValueError, InputError):
        raise InputError(
            f"{flag} is {one_line(text or '', 40)!r}, and should be a time such as 2026-12-01T12:00:00Z, "
            "or how long ago, such as 12h or 7d"
        ) from None


def _read_file(path: Path, log: Log) -> None:
    before = log.lines
    try:
        read_text(decode(read_bytes(path, MAX_LOG_BYTES), MAX_LOG_BYTES), log)
        if log.lines == before:
            raise InputError(
                "it has no JSON line of gpuscaler's; save the standard error of `gpuscaler run`, "
                "or `aws logs tail` of the stack's ReconcileLogs"
            )
    except InputError as error:
        raise InputError(f"{input_name(path)}: {error}") from None


def print_history(history: History, output: str, timeline: bool) -> None:
    """Print tables, JSON or CSV. CSV holds the totals, or else the timeline, and what it leaves out goes to stderr."""
    if output == "json":
        print(history_json(history))
    elif output == "csv":
        print(timeline_csv(history) if timeline or not history.subject.has_totals else totals_csv(history), end="")
        for start, end, cause in history.uncovered:
            live.warn(f"not covered: {rfc3339(start)} to {rfc3339(end)}, {CAUSES[cause]}")
        for note in history.notes:
            live.warn(note)
    else:
        _print_tables(history)


def _print_tables(history: History) -> None:
    console, subject = make_console(), history.subject
    about = ", ".join(f"{kind} {name}" for kind, name in {"cluster": history.cluster, **vars(subject)}.items() if name)
    period = f"From {history.since:{_TIME}} to {history.until:{_TIME}} UTC"
    console.print(one_line(f"{period}: {about}" if about else period), end="\n\n")
    print_table(console, ("TIME", "WHAT", "PODS", "WHY"), map(_timeline_row, history.timeline))
    if not history.timeline:
        console.print("The log has no launch, failure, repair or removal for this.", end="\n\n")
    rows = [(name, total.gpu_hours, total.cost) for name, total in history.totals.items()]
    if len(rows) > 1:
        rows.append(("Total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    costs = ((name, f"{hours:,.2f}", dollars(cost)) for name, hours, cost in rows)
    print_table(console, ("NAMESPACE", "GPU-HOURS", "COST"), costs)
    if subject.namespace and subject.has_totals and not rows:
        console.print(one_line(f"No line of usage names the namespace {subject.namespace}."), end="\n\n")
    gaps = ((f"{start:{_TIME}}", duration(end - start), CAUSES[cause]) for start, end, cause in history.uncovered)
    print_table(console, ("NOT COVERED FROM", "FOR", "WHY"), gaps)
    covered, whole = timedelta(seconds=round(history.covered_hours * 3600, 3)), history.until - history.since
    console.print(
        f"The log covers {duration(covered)} of {duration(whole)}."
        + " Nothing is billed for the rest." * bool(history.uncovered and subject.has_totals)
    )
    for note in history.notes:
        console.print(note)


def _timeline_row(happening: Happening) -> tuple[str, str, str, str]:
    entry = happening.entry
    more = max(entry.pod_count, len(entry.pods)) - 1
    pods = f"{entry.pods[0]}{f' +{more}' if more else ''}" if entry.pods else ""
    repeats = f" ({happening.times} times, until {happening.last:{_TIME}})" if happening.times > 1 else ""
    return f"{entry.timestamp:{_TIME}}", entry.what, pods, entry.message + repeats
