import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from gpuscaler.cli.main import app

GUIDE = Path(__file__).parents[2] / "docs" / "simulate.md"
ODD = "<i>[a](b) `c` \\| @d *e* :+1: &amp;"
MEASURE = """<script>
const box = (each) => each.getBoundingClientRect();
const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
document.title = JSON.stringify({
  plots: [...document.querySelectorAll("svg")].map((svg) => ({
    name: svg.ariaLabel,
    lines: [...svg.querySelectorAll("polyline")].filter((line) => box(line).width > 250).length,
    whole: [...svg.children].every((part) => inside(box(part), box(svg))),
  })),
  heads: [...document.querySelector("thead").querySelectorAll("th")].map((each) => each.innerText),
  bills: [...document.querySelector("tbody tr").cells].map((each) => each.innerText),
  notes: [...document.querySelectorAll("li")].map((each) => each.innerText),
  names: [...document.querySelectorAll("td.name")].map((each) => each.innerText),
  scrolls: [...document.querySelectorAll(".scroll")].some((each) => each.scrollWidth > each.clientWidth),
  foreign: document.querySelectorAll("[src], [href], i").length + document.scripts.length - 1,
  overflows: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jobs.csv").write_text(re.search(r"```csv\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1])
    Path("short.yaml").write_text("idleTimeout: 1m")
    Path("long.yaml").write_text("idleTimeout: 1h")
    Path("odd.csv").write_text(f"start,end,gpus,cpu,memory,namespace,{ODD}\n0,60,1,1,1Gi,{ODD},x\n0,60,64,1,1Gi\n")
    Path("capped.yaml").write_text("maxHourlyCost: 0.1")
    Path("stop.yaml").write_text("scaleDown: stop")
    return lambda *arguments: CliRunner().invoke(app, ["simulate", *arguments])


def bills(result):
    return next(line.split() for line in result.stdout.splitlines() if line.startswith("Bill"))


def test_the_guides_example_prints_what_the_guide_shows(simulate):
    result = simulate("jobs.csv", "--config", "short.yaml", "--config", "long.yaml")

    assert result.exit_code == 0
    assert result.stdout.split() == re.search(r"```text\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1].split()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv: No such file"),
        ("short.yaml", "short.yaml: its header lacks start"),
        ("jobs.csv --days 5-6", "covers days 0 to 0"),
        ("jobs.csv --max-cost-rise 5", "--max-cost-rise: '5' is not a percentage"),
        ("jobs.csv --max-wait-rise soon", "--max-wait-rise takes a percentage"),
        ("jobs.csv --max-cost-rise 5% --config short.yaml", "give --config OLD --config NEW"),
        ("jobs.csv --days May", "--days should be"),
        ("jobs.csv --boot 90", "--boot: '90' is not a duration"),
        ("jobs.csv --boot 20m", "within the startupTimeout of 15m"),
        ("jobs.csv --types m5.large", "'m5.large' is not a type with"),
        ("jobs.csv --config stop.yaml", "stop.yaml: scaleDown: stop cannot be simulated"),
        ("jobs.csv --report absent/report.html", "a folder that exists"),
        ("jobs.csv --report jobs.csv", "would overwrite an input"),
    ],
)
def test_bad_input_gets_one_line(simulate, arguments, cause):
    result = simulate(*arguments.split())

    assert result.exit_code == 2
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_it_shows_progress_on_a_terminal_and_needs_no_moto(simulate):
    program = "import sys; sys.modules['moto'] = None; from gpuscaler.cli.main import main; main()"
    terminal = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}

    ran = subprocess.run(
        [sys.executable, "-c", program, "simulate", "jobs.csv"], env=terminal, capture_output=True, check=True
    )

    assert b"100%" in ran.stderr


@pytest.mark.parametrize(
    ("old", "new", "limit", "failure"),
    [
        ("short", "long", "--max-cost-rise=5%", "The bill rises"),
        ("short", "long", "--max-cost-rise=500%", None),
        ("long", "short", "--max-cost-rise=0%", None),
        ("long", "short", "--max-wait-rise=10s", "The mean wait rises"),
        ("long", "short", "--max-wait-rise=10%", "The mean wait rises"),
        ("long", "short", "--max-wait-rise=5m", None),
    ],
)
def test_a_rise_past_its_limit_fails(simulate, old, new, limit, failure):
    result = simulate("jobs.csv", "--config", f"{old}.yaml", "--config", f"{new}.yaml", limit, "-o", "markdown")

    assert result.exit_code == (1 if failure else 0)
    assert (f"**Failed.** {failure}" if failure else "**Passed.**") in result.stdout


def test_a_bill_that_falls_because_jobs_never_run_fails(simulate):
    result = simulate("odd.csv", "--config", "short.yaml", "--config", "capped.yaml", "--max-cost-rise", "5%")

    assert result.exit_code == 1
    assert "leave 1 more job unfinished" in result.stderr
    assert "capped.yaml: Not wholly in the bill: 1 job" in result.stdout


def test_markdown_shows_users_text_as_text_and_what_the_bill_lacks(simulate):
    result = simulate("odd.csv", "--output", "markdown")

    blocks = MarkdownIt().enable("table").parse(result.stdout)
    parts = [part for block in blocks for part in block.children or ()]
    code = [part.content for part in parts if part.type == "code_inline"]
    assert {part.type for part in parts} == {"text", "code_inline"}
    assert code.count(ODD) == 2
    assert f"Columns not read: {ODD}." in code
    assert any(text.startswith("Not in the bill: 1 job of 1.1 GPU-hours") for text in code)


@pytest.mark.parametrize("width", [1100, 500])
def test_a_browser_draws_the_report_and_takes_users_names_as_text(simulate, tmp_path, width):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NO BROWSER: install chromium to test the report")
    Path("long.yaml").rename(odd := "<i>[b]&amp;.yaml")
    result = simulate("odd.csv", "--config", "short.yaml", "--config", odd, "--report", "report.html")
    page = tmp_path / "report.html"
    page.write_text(page.read_text() + MEASURE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path / 'profile'}", f"--window-size={width},900", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]

    shown = subprocess.run([browser, *flags, page.as_uri()], capture_output=True, text=True, check=True, timeout=120)

    seen = json.loads(unescape(re.search("<title>(.*?)</title>", shown.stdout)[1]))
    assert [(plot["name"].partition(":")[0], plot["lines"], plot["whole"]) for plot in seen["plots"]] == [
        ("Demand", 1, True),
        ("Fleet", 2, True),
        ("Cost", 2, True),
        ("Waits", 2, True),
    ]
    assert seen["heads"] == ["", "short.yaml", odd, "Change"]
    assert seen["names"] == [ODD] * 3
    assert "no type holds: row 3 (64 GPU" in seen["notes"][0]
    assert seen["notes"][1] == f"Columns not read: {ODD}."
    assert odd in result.stdout
    assert seen["bills"] == bills(result)
    assert (seen["foreign"], seen["overflows"], seen["scrolls"]) == (0, False, False)
