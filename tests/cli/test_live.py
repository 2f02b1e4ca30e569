"""How live commands find their stack and settings, and what they refuse."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from gpuscaler.cli import live
from gpuscaler.cli.main import app
from gpuscaler.deploy import stack_description
from gpuscaler.deploy.rbac import manifest
from gpuscaler.kube import kinds
from gpuscaler.kube.reconciler_info import format_info
from gpuscaler.model.settings import Settings
from gpuscaler.reconcile.run import reconcile_since
from gpuscaler.sim.moto_session import refusal
from tests.deploy.test_pool_layout import JOIN, zones
from tests.recordings import SINCE, gpuscaler
from tests.stacks import ACCOUNT, CAPPED, OTHER_ACCOUNT, account_with, eks_server, released_stack, stack


def denied(_):
    raise refusal("AccessDenied", "no", 403)


@pytest.fixture
def file(tmp_path):
    def write(**settings):
        (tmp_path / "prod.yaml").write_text(json.dumps({"cluster": "prod"} | settings))
        return "--config", tmp_path / "prod.yaml"

    return write


def reconcile(sim, settings=CAPPED, runs_in="run", account=ACCOUNT, region="us-east-1"):
    settings = Settings.model_validate(settings)
    clients = replace(sim.clients, settings=settings, reconciler_info=format_info(settings, runs_in, account, region))
    sim.timeline.sleep(1)
    assert reconcile_since(clients, "queue", clients.clock.now())


def planned(*flags):
    result = gpuscaler("plan", "--output", "json", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["pods"][0]["verdict"], result.stderr


def refused(*arguments):
    result = gpuscaler(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize(
    "deployed",
    [
        stack("acme"),
        stack("acme", prefix=stack_description.output_prefix("Platform/Scaler")),
        stack(
            "acme", CAPPED | {"cluster": "${NAME}"}, environment={"NAME": "prod"}, tags={"gpuscaler:cluster": "prod"}
        ),
        released_stack("acme"),
    ],
    ids=["tagged", "a team's own", "with a token", "released"],
)
def test_with_no_file_the_stacks_settings_are_used_whatever_its_name(deployed):
    with account_with(deployed):
        verdict, said = planned()
        assert live.connect(None).settings.cluster == "prod"

    assert verdict == "blocked"
    assert "using the deployed settings of the stack acme" in said


def test_with_nothing_deployed_the_defaults_are_used_and_named():
    with account_with():
        verdict, said = planned()

    assert (verdict, "using the default settings, since no deployed ones" in said) == ("launch", True)


@pytest.mark.parametrize("beside", ["a stack", "run"])
def test_a_file_is_used_with_a_warning_only_if_it_differs_from_what_runs(file, beside):
    with account_with(*[stack("acme")] * (beside == "a stack")) as sim:
        if beside == "run":
            reconcile(sim)
        verdict, said = planned(*file(maxHourlyCost=50))

        assert verdict == "launch"
        assert "maxHourlyCost is 50.0 (deployed: 0.1)" in said
        assert planned(*file(maxHourlyCost=0.1, idleTimeout="300s", stack={"logDays": 7})) == ("blocked", "")


@pytest.mark.parametrize("call", ["DescribeStacks", "GetTemplate", "GetFunctionConfiguration"])
def test_a_user_who_may_not_read_the_stack_gets_the_settings_from_the_cluster(file, call):
    with account_with(released_stack("acme"), **{call: denied}) as sim:
        assert "the deployed ones cannot be read" in planned()[1]
        assert planned(*file()) == ("launch", "")

        reconcile(sim, runs_in="stack")

        assert planned() == ("blocked", "gpuscaler: using the deployed settings of the reconcile function\n")


def test_a_run_that_acts_comes_before_a_stack_unless_that_is_named():
    with account_with(stack("acme", {"cluster": "prod", "dryRun": True})) as sim:
        reconcile(sim)

        assert (planned()[0], planned("--stack", "acme")[0]) == ("blocked", "launch")


def test_a_dry_run_on_a_laptop_does_not_stand_for_the_reconciler_that_acts():
    with account_with() as sim:
        reconcile(sim)
        reconcile(sim, {"cluster": "prod", "dryRun": True})

        assert planned()[0] == "blocked"


def test_the_cluster_gets_no_secrets_name_and_no_stack_settings_and_a_command_keeps_what_it_got():
    with account_with() as sim:
        reconcile(sim, CAPPED | {"kubeconfigSecret": "s3cret", "stack": {"alarms": {"emails": ["s3cret@a.b"]}}})
        sim.clients.store.replace(seen := sim.clients.store.read(), seen.state)
        data = sim.clients.kube.get(kinds.CONFIG_MAP.path("gpuscaler", "state"))["data"]

    assert json.loads(data["reconciler.json"])["settings"] == CAPPED
    assert "s3cret" not in json.dumps(data)


def test_several_stacks_are_refused_until_one_is_chosen(file, tmp_path):
    with account_with(stack("blue"), stack("green", {"cluster": "prod"})):
        for command in (["plan"], ["doctor", *file()], ["capture", tmp_path / "out", *SINCE, *file()]):
            assert "blue (cluster prod), green (cluster prod); choose one with --stack" in refused(*command)
        assert [planned("--stack", name)[0] for name in ("blue", "green")] == ["blocked", "launch"]
        assert "no stack red" in refused("plan", "--stack", "red")
        assert "serves the cluster prod, not lab" in refused("plan", "--stack", "blue", *file(cluster="lab"))


def test_the_kubeconfigs_cluster_chooses_among_the_accounts_stacks():
    stacks = stack("lab", {"cluster": "lab"}), stack("acme")
    with account_with(*stacks) as sim:
        reconcile(sim, runs_in="stack")
        assert "the stack acme" in planned()[1]
    with account_with(*stacks, server=eks_server("prod")):
        assert "the stack acme" in planned()[1]
        assert "is not that of the EKS cluster lab" in refused("plan", "--stack", "lab")


@pytest.mark.parametrize("command", ["plan", "doctor", "cleanup", "capture"])
def test_credentials_for_another_account_are_refused(file, tmp_path, command):
    more = [tmp_path / "out", *SINCE] if command == "capture" else []
    with account_with(stack("acme")):
        said = refused(command, *more, *file(stack={"account": OTHER_ACCOUNT}))

    assert f"stack.account is {OTHER_ACCOUNT}, and your AWS credentials are for the account {ACCOUNT}" in said


@pytest.mark.parametrize(
    ("elsewhere", "cause"),
    [
        ({"settings": {"cluster": "lab"}}, "runs as the cluster lab, not prod"),
        ({"account": OTHER_ACCOUNT}, f"runs in the account {OTHER_ACCOUNT}"),
        ({"region": "eu-west-1"}, "runs in eu-west-1, not us-east-1"),
    ],
)
def test_another_clusters_kubeconfig_is_refused_while_its_reconciler_runs(file, elsewhere, cause):
    with account_with(stack("acme")) as sim:
        reconcile(sim, **{"settings": CAPPED} | elsewhere)
        assert cause in refused("cleanup", *file())

        sim.timeline.sleep(600)
        assert gpuscaler("plan", *file()).exit_code == 0


def test_the_manifest_follows_the_file_or_else_the_stack(file):
    wanted = manifest(Settings.model_validate({"configMaps": ["nvidia/ours"]}))

    assert "ours" in wanted
    assert gpuscaler("manifest", *file(configMaps=["nvidia/ours"])).stdout == wanted
    with account_with(stack("acme", config_maps=["nvidia/ours"])):
        assert gpuscaler("manifest").stdout == wanted


def test_undeployed_pools_are_planned_beside_the_live_groups(file):
    pools = {"big": {"types": ["g5.12xlarge"], "zones": zones(2), "join": JOIN}}
    with account_with(stack("acme")):
        results = [gpuscaler("plan", "-o", "json", *file(pools=pools), *flag) for flag in ([], ["--pools"])]

    live, both = ({group["name"] for group in json.loads(result.stdout)["groups"]} for result in results)
    assert live < both
    assert both - live == {"prod-big-g5.12xlarge-us-east-1a", "prod-big-g5.12xlarge-us-east-1b"}


def test_every_command_that_takes_a_stack_takes_a_cluster():
    flags = [{flag for each in command.params for flag in each.opts} for command in get_command(app).commands.values()]

    assert {("--stack" in each, "--cluster" in each) for each in flags} == {(True, True), (False, False)}


def test_a_named_cluster_chooses_its_stack_and_gets_the_deployed_settings():
    with account_with(stack("acme"), stack("other", {"cluster": "dev"})):
        verdict, said = planned("--cluster", "prod")

        assert (verdict, "the stack acme" in said) == ("blocked", True)
        assert "several stacks" in refused("plan")


def test_with_nothing_deployed_a_named_cluster_chooses_the_groups():
    with account_with():
        plans = [json.loads(gpuscaler("plan", "-o", "json", "--cluster", name).stdout) for name in ("prod", "dev")]

    assert [len(plan["groups"]) for plan in plans] == [1, 0]


def test_a_named_cluster_that_is_empty_or_not_the_files_is_refused(file):
    assert "--cluster is dev, but the cluster is prod in" in refused("manifest", *file(), "--cluster", "dev")
    assert "leave one out" in refused("manifest", *file(), "--stack", "acme")
    assert "not empty" in refused("manifest", *file(), "--cluster", "")
    assert gpuscaler("manifest", *file(), "--cluster", "prod").exit_code == 0


def test_the_manifest_needs_no_stack_and_no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "KUBECONFIG"):
        monkeypatch.setenv(name, os.devnull)

    result = gpuscaler("manifest")

    assert (result.exit_code, result.stdout) == (0, manifest(Settings()))
    assert "using the default settings" in result.stderr
    assert gpuscaler("manifest", "--stack", "acme").exit_code == 1


def test_the_shell_completes_a_flag():
    asked = {"_GPUSCALER_COMPLETE": "complete_bash", "COMP_WORDS": "gpuscaler doctor --cl", "COMP_CWORD": "2"}

    assert CliRunner().invoke(app, env=asked, prog_name="gpuscaler").stdout == "--cluster\n"


def test_a_named_cluster_must_be_the_recordings():
    recording = min(Path(__file__).parents[2].glob("events/recorded-burst/*.gz"))

    assert "in the recording" in refused("plan", recording, "--cluster", "another")
