import json
import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpuscaler.cli.main import app

GUIDE = Path(__file__).parents[2] / "docs" / "simulate.md"
MEASURE = """<script>
const box = (each) => each.getBoundingClientRect();
const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
document.title = JSON.stringify({
  plots: [...document.querySelectorAll("svg")].map((svg) => ({
    name: svg.ariaLabel,
    lines: [...svg.querySelectorAll("polyline")].filter((line) => box(line).width > 300).length,
    whole: [...svg.children].every((part) => inside(box(part), box(svg))),
  })),
  heads: [...document.querySelectorAll("thead th")].map((each) => each.innerText),
  bills: [...document.querySelectorAll("tbody tr:first-child td")].map((each) => each.innerText),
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
    Path("stop.yaml").write_text("scaleDown: stop")
    return lambda *arguments: CliRunner().invoke(app, ["simulate", *arguments])


def bills(result):
    return re.findall(r"\$[\d.,]+", result.stdout)


def test_the_guides_example_prints_what_the_guide_shows(simulate):
    result = simulate("jobs.csv", "--slices", "4", "--config", "short.yaml", "--config", "long.yaml")

    assert result.exit_code == 0
    assert result.stdout.split() == re.search(r"```text\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1].split()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv: No such file"),
        ("short.yaml", "short.yaml: its header lacks start"),
        ("jobs.csv --days 5-6", "covers days 0 to 0"),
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


def test_a_browser_draws_the_report_and_takes_a_files_name_as_text(simulate, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NO BROWSER: install chromium to test the report")
    Path("long.yaml").rename(odd := "<i>[b]&amp;.yaml")
    result = simulate("jobs.csv", "--config", "short.yaml", "--config", odd, "--report", "report.html")
    page = tmp_path / "report.html"
    page.write_text(page.read_text() + MEASURE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1100,900", "--dump-dom"),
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
    assert seen["heads"] == ["short.yaml", odd]
    assert odd in result.stdout
    assert seen["bills"] == bills(result)
    assert (seen["foreign"], seen["overflows"]) == (0, False)
