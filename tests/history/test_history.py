"""`gpuscaler history` on logs that are written here, saved in each way that users save them."""

import csv
import gzip
import io
import json
import random
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from gpuscaler.cli.main import app
from gpuscaler.history import cloudwatch
from gpuscaler.history.spreadsheet import as_text
from gpuscaler.sim.moto_session import refusal
from tests.builders import NOW, minutes
from tests.stacks import account_with, stack

ML = ["ml", 1, 2, 8, "T4"]


def usage(minute, pods=(), cluster="prod", version=1, **rates):
    costs = [{"namespace": name, "hourly": rate, "gpus": 1} for name, rate in (rates or {"ml": 60}).items()]
    at = (NOW + minutes(minute)).isoformat()
    return line(minute, usage={"version": version, "cluster": cluster, "at": at, "costs": costs, "pods": list(pods)})


def line(minute, message="m", **fields):
    time = f"{NOW + minutes(minute):%Y-%m-%d %H:%M:%S},000+0000"
    return json.dumps({"level": "INFO", "message": message, "timestamp": time, "service": "gpuscaler", **fields})


def history(text, *flags, status=0):
    result = CliRunner().invoke(app, ["history", *(["-"] if text is not None else []), *flags], input=text)
    assert result.exit_code == status, result.output
    return result


def report(lines, *flags):
    return json.loads(history("\n".join(lines), "-o", "json", *flags).stdout)


def gaps(made):
    return [(span["start"][11:16], span["end"][11:16], span["reason"]) for span in made["uncovered"]]


EVENTS = [
    line(0, "add a node", event="Nodes Requested", group="t4", pods=["ml/a"]),
    line(1, "i-1 is late", event="Node Unhealthy", group="t4", instance="i-1"),
    line(2, "n1 is gone", event="Node Removed", group="t4", instance="i-1", node="n1", pods=["ml-2/b"]),
    line(2.5, "add another", event="Nodes Requested", group="l4", pods=["ml-2/b"]),
]
LOG = [usage(0), usage(1), usage(3), *EVENTS]


@pytest.mark.parametrize(("kind", "name"), [("pod", "ml/a"), ("node", "n1"), ("group", "l4"), ("namespace", "ml")])
def test_a_name_may_begin_with_its_kind(kind, name):
    found = report(LOG, f"--{kind}", f"{kind}/{name}")

    assert found["timeline"]
    assert found == report(LOG, f"--{kind}", name)


def test_simulate_says_how_to_turn_a_log_into_jobs():
    result = CliRunner().invoke(app, ["simulate", "-"], input="\n".join(LOG))

    assert result.exit_code == 2
    assert "standard input: it is gpuscaler's log" in result.stderr


def test_rates_are_weighed_by_time():
    lines = [usage(0, ml=60), usage(0.1, ml=60), usage(0.2, ml=60), usage(2.2, ml=120)]

    assert report(lines)["namespaces"]["ml"]["cost"] == pytest.approx(1.2 * 1 + 1 * 2)


def test_lines_that_are_doubled_or_out_of_order_count_once():
    mixed = random.Random(1).sample(LOG * 2, len(LOG) * 2)

    assert report(mixed) == report(LOG)
    assert (report(LOG)["cost"], len(report(LOG)["timeline"])) == (3, 4)


def test_what_no_line_covers_is_named_and_not_billed():
    lines = [usage(minute, [[*ML, 1]]) for minute in (0, 1, 30, 32)]
    flags = ("--since", "2026-12-01T11:00:00Z", "--until", "2026-12-01T13:00:00Z")
    made = report(lines, *flags)

    assert made["cost"] == 3
    assert gaps(made) == [
        ("11:00", "12:00", "BeforeFirstLine"),
        ("12:01", "12:30", "NoReconcile"),
        ("12:32", "13:00", "AfterLastLine"),
    ]
    assert [(job["start"][11:16], job["end"][11:16]) for job in made["jobs"]] == [
        ("12:00", "12:01"),
        ("12:30", "12:32"),
    ]
    assert "covers 3m of 2h" in history("\n".join(lines), *flags).stdout
    assert "not covered: 2026-12-01T12:01:00Z to" in history("\n".join(lines), "-o", "csv").stderr


def test_adjoining_ranges_add_up_to_the_whole():
    middle = "2026-12-01T13:01:30+01:00"

    assert [report(LOG, flag, middle)["cost"] for flag in ("--until", "--since")] == [1.5, 1.5]


def test_a_long_job_stays_whole_beside_a_short_one():
    made = report([usage(2 * n, [[*ML, count]]) for n, count in enumerate((1, 2, 1, 1))])

    shape = {"namespace": "ml", "gpus": 1, "cpus": 2, "memory_gib": 8, "gpu_model": "T4"}
    assert made["jobs"] == [
        {"start": "2026-12-01T12:00:00Z", "end": "2026-12-01T12:06:00Z", **shape},
        {"start": "2026-12-01T12:01:00Z", "end": "2026-12-01T12:03:00Z", **shape},
    ]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (("--pod", "ml/a"), ["add a node"]),
        (("--node", "n1"), ["i-1 is late", "n1 is gone"]),
        (("--node", "i-1"), ["i-1 is late", "n1 is gone"]),
        (("--group", "l4"), ["add another"]),
        (("--namespace", "ml"), ["add a node"]),
        (("--namespace", "ml-2", "--group", "t4"), ["n1 is gone"]),
    ],
)
def test_the_timeline_of_one_subject(flags, shown):
    made = report(LOG, *flags)

    assert [each["message"] for each in made["timeline"]] == shown
    assert ("namespaces" in made) == (flags == ("--namespace", "ml"))


def test_what_each_reconcile_repeats_is_one_row_and_upkeep_is_none():
    lines = [line(minute, "dry run: would add", action="launch", reason="r") for minute in (0, 1, 2, 30)]
    lines += [line(1, action="tag", reason="r"), line(40, "could not tag", action="tag", level="ERROR")]

    rows = [(each["what"], each.get("times")) for each in report(lines)["timeline"]]
    assert rows == [("launch", 3), ("launch", None), ("tag failed", None)]


def insights_csv(lines):
    text = io.StringIO()
    csv.writer(text).writerows([("@timestamp", "@message"), *(("2026-12-01 12:00:00.000", each) for each in lines)])
    return text.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "START RequestId: 1\n" + "".join(f"2026-12-01T12:00:00 [$LATEST]a {each}\r\n" for each in lines),
        lambda lines: "".join(f"12:00 a\n{json.dumps(json.loads(each), indent=4)}\n" for each in lines),
        lambda lines: json.dumps({"events": [{"message": each + "\n"} for each in lines]}, indent=4),
        lambda lines: json.dumps([{"@message": json.loads(each)} for each in lines], indent=4),
        lambda lines: json.dumps({"results": [[{"field": "@message", "value": each}] for each in lines]}),
        lambda lines: gzip.compress("\n".join(lines).encode()),
        lambda lines: "\n".join(lines).encode("utf-16"),
        insights_csv,
    ],
)
def test_each_way_to_save_a_log_gives_the_same_history(save):
    assert json.loads(history(save(LOG), "-o", "json").stdout) == report(LOG)


def test_a_damaged_or_newer_line_costs_only_itself_and_is_counted():
    made = report([usage(0.5)[:150], usage(0.6, ml=-1), usage(0.7, ml=float("nan")), usage(2, version=2), *LOG])

    assert made["cost"] == 3
    assert "3 lines cut short" in made["notes"][0]
    assert "1 line of usage from a newer release" in made["notes"][1]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("12:00 launched a node", (), "no JSON line of gpuscaler's"),
        (f"{usage(0)}\n{usage(1, cluster='lab')}", (), "several clusters, lab, prod"),
        (usage(0), ("--since", "yesterday"), "such as 12h or 7d"),
        (usage(0), ("--since", "1h", "--until", "1d"), "not before the end"),
        (usage(0), ("--since", "2026-12-02"), "the log runs from 2026-12-01T12:00:00Z"),
        (usage(0), ("--cluster", "lab"), "leave them out"),
        (usage(0), ("--pod", "a"), "NAMESPACE/NAME"),
    ],
)
def test_a_refusal_names_its_cause(text, flags, cause):
    assert cause in history(text, *flags, status=2).stderr


@pytest.mark.parametrize(
    "name", ["=1+1", "+a", "-a", "@a", "\t=a", "1e5", "007", "2026-01", "true", "mar-1", "dec2026"]
)
def test_a_name_that_a_spreadsheet_would_convert_stays_text(name):
    lines = [usage(0, **{name: 60}), usage(1, **{name: 60}), line(0, name, event="Node Usable", group=name)]
    totals, events = (
        next(csv.DictReader(io.StringIO(history("\n".join(lines), "-o", "csv", *flags).stdout)))
        for flags in ((), ("--timeline",))
    )

    assert totals["namespace"] == events["group"] == events["message"] == f"'{name.strip()}"
    assert totals["cost_usd"] == "1.0"


def test_an_ordinary_name_is_left_as_it_is():
    names = ["ml", "team-1", "g5", "marketing", "i-0abc"]

    assert list(map(as_text, names)) == names


def test_a_name_cannot_steer_the_terminal():
    name = "\x1b[2J[red]x\x9b"
    shown = history("\n".join([usage(0, cluster=name, **{name: 1}), usage(1, cluster=name), line(0, name, event=name)]))

    assert shown.stdout.count("?[2J[red]x?") == 4


def deployed(answer):
    made = stack("gpuscaler-prod")
    made["Outputs"].append({"OutputKey": "ReconcileLogs", "OutputValue": "logs"})
    return account_with(made, FilterLogEvents=answer)


LIVE = ("--stack", "gpuscaler-prod", "--since", "2026-12-01T12:00:30Z", "--until", "2026-12-01T12:02:30Z", "-o", "json")


def test_the_stacks_log_is_read_page_by_page_up_to_a_limit(monkeypatch):
    def answer(asked):
        page = int(asked.get("nextToken", 0))
        time = (NOW + minutes(page)).timestamp() * 1000
        assert asked["logGroupName"] == "logs"
        events = [{"message": usage(page), "timestamp": time}] if asked["startTime"] <= time <= asked["endTime"] else []
        return {"events": events} | ({"nextToken": str(page + 1)} if page < 3 else {})

    with deployed(answer):
        monkeypatch.setattr("gpuscaler.cli.history.Clock.now", lambda _: NOW + timedelta(days=1))
        whole = json.loads(history(None, *LIVE).stdout)
        monkeypatch.setattr(cloudwatch, "MAX_PAGES", 2)
        cut = json.loads(history(None, *LIVE).stdout)

    assert (whole["cost"], gaps(whole)) == (2, [])
    assert (cut["cost"], gaps(cut)) == (0.5, [("12:01", "12:02", "NotRead")])


def test_a_refused_read_names_the_log_group():
    def deny(_):
        raise refusal("AccessDeniedException", "not authorized to perform logs:FilterLogEvents")

    with deployed(deny):
        assert "reading the log group logs failed" in history(None, "--stack", "gpuscaler-prod", status=1).stderr
