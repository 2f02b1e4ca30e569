import gzip
import json

import pytest
import yaml
from typer.testing import CliRunner

from gpuscaler.cli.main import app
from tests.builders import GPU, NOW, World, group, pod, pods

CLUSTER, *ACCOUNT = World(group("t4")).submit(pods("asr", 2)).documents()
PODS = CLUSTER["items"]
AS_JSON, AS_YAML = json.dumps(CLUSTER, indent=2), yaml.safe_dump(json.loads(json.dumps(CLUSTER)))
TEMPLATE = {"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": 0.5, "memory": "4G", GPU: 1}}}]}}


@pytest.fixture
def plan(tmp_path):
    def run(content, *flags):
        (tmp_path / "account.json").write_text("\n".join(map(json.dumps, ACCOUNT)))
        (tmp_path / "dump").write_bytes(content.encode() if isinstance(content, str) else content)
        files = [str(tmp_path / name) for name in ("dump", "account.json")]
        return CliRunner().invoke(app, ["plan", "--at", NOW.isoformat(), *files, *(flags or ("-o", "json"))])

    return run


def launches(result):
    assert result.exit_code == 0, result.stderr
    return {each["group"]: each["count"] for each in json.loads(result.stdout)["actions"] if each["kind"] == "launch"}


FORMS = {
    "json": AS_JSON,
    "yaml": AS_YAML,
    "powershell": AS_JSON.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": AS_YAML.encode("utf-32"),
    "bom": AS_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "gzip": gzip.compress(AS_JSON.encode()),
    "documents": yaml.safe_dump_all([None, *PODS]),
    "appended json": "".join(map(json.dumps, PODS)),
    "appended yaml": "".join(yaml.safe_dump(CLUSTER | {"items": [each]}) for each in PODS),
    "json then yaml": json.dumps(PODS[0]) + "\n" + yaml.safe_dump(PODS[1]),
    "joined with marks": b"".join(json.dumps(each).encode("utf-8-sig") for each in PODS),
    "raw list": json.dumps(
        {"kind": "PodList", "items": [{k: v for k, v in each.items() if k != "kind"} for each in PODS]}
    ),
    "twice": AS_JSON + AS_JSON,
    "jq array": json.dumps(PODS),
    "other kinds": AS_JSON + json.dumps({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dump_reads_the_same_however_it_was_saved(plan, form):
    assert plan(FORMS[form]).stdout == plan(AS_JSON).stdout
    assert launches(plan(FORMS[form])) == {"t4": 2}


@pytest.mark.parametrize("step", [1, -1])
def test_of_two_copies_of_an_object_the_later_counts(plan, step):
    copies = [pod("asr", metadata={"resourceVersion": "9"}), pod("asr", on="n", metadata={"resourceVersion": "10"})]

    assert launches(plan(json.dumps(copies[::step]))) == {}


UNUSABLE = {
    "truncated json": (AS_JSON[:700], "cut short"),
    "truncated yaml list": ("".join(AS_YAML.splitlines(keepends=True)[:20]), "cut short"),
    "truncated yaml object": (yaml.safe_dump(PODS[0]).partition("status:")[0], "cut short"),
    "truncated groups": (yaml.safe_dump(ACCOUNT[0]).partition("  Tags:")[0], "cut short"),
    "truncated utf-16": (AS_JSON.encode("utf-16")[:701], "cut short"),
    "utf-16 without a mark": (AS_YAML.encode("utf-16-be"), "byte order mark"),
    "one page": (json.dumps({"kind": "PodList", "metadata": {"continue": "x"}, "items": []}), "one page"),
    "table": ("NAMESPACE   NAME    READY   STATUS\nml          asr-0   0/1     Pending\n", "table output"),
    "empty": ("", "empty"),
    "error": (json.dumps({"kind": "Status", "message": "Unauthorized"}), "Unauthorized"),
    "foreign": ('{"hello": 1}', "hello"),
    "binary": (b"\x89PNG\0\0\0\1", "not text"),
}


@pytest.mark.parametrize("form", UNUSABLE)
def test_an_unusable_file_gives_one_line_with_its_name_and_the_cause(plan, form):
    content, cause = UNUSABLE[form]

    result = plan(content)

    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert cause in line.partition("dump: ")[2]


@pytest.mark.parametrize(
    ("kind", "spec", "count"),
    [
        ("Deployment", {"replicas": 3}, 3),
        ("StatefulSet", {}, 1),
        ("Job", {"parallelism": 5, "completions": 2}, 2),
        ("Job", {"suspend": True}, 1),
        ("Pod", TEMPLATE["spec"], 1),
    ],
)
def test_a_manifest_answers_what_it_would_launch(plan, kind, spec, count):
    manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "embed"}, "spec": {"template": TEMPLATE} | spec}

    assert launches(plan(yaml.safe_dump(manifest))).get("t4") == count


def test_a_deployment_that_is_applied_adds_no_pods(plan):
    applied = {"kind": "Deployment", "metadata": {"name": "embed", "uid": "1"}, "spec": {"template": TEMPLATE}}

    assert launches(plan(json.dumps(applied))) == {}


def test_the_table_gives_the_price_and_shows_names_as_plain_text(plan):
    result = plan(json.dumps(pod("[bold]x\x1b[2J")), "--output", "table")

    assert "ml/[bold]x?[2J" in result.stdout
    assert "$0.526/h" in result.stdout


def test_every_row_of_the_json_has_a_reason_and_a_message(plan):
    printed = json.loads(plan(AS_JSON).stdout)

    assert printed["version"] == 1
    assert printed["groups"][0]["allocatable"]["cpu"] == "3920m"
    assert all(row["reason"] and row["message"] for row in printed["actions"] + printed["pods"])


def test_groups_of_several_clusters_need_the_setting(plan, tmp_path):
    other = json.dumps({"AutoScalingGroups": [group("l4", tags={"gpuscaler:cluster": "dev"})[0]]})
    (tmp_path / "settings.yaml").write_text("cluster: prod")

    assert "several clusters (dev, prod)" in plan(AS_JSON + other).stderr
    assert launches(plan(AS_JSON + other, "-o", "json", "--config", str(tmp_path / "settings.yaml"))) == {"t4": 2}


def test_a_cluster_that_cannot_be_read_is_exit_1():
    result = CliRunner().invoke(app, ["plan"])

    assert result.exit_code == 1
    assert "kubeconfig" in result.stderr


def test_a_cluster_name_that_no_group_has_is_warned_of(plan, tmp_path, caplog):
    (tmp_path / "settings.yaml").write_text("cluster: Prod")

    assert launches(plan(AS_JSON, "-o", "json", "--config", str(tmp_path / "settings.yaml"))) == {}
    assert "the groups name 'prod'" in caplog.text
