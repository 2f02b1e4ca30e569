import json
import re

import pytest

from gpuscaler.errors import InputError
from gpuscaler_cdk.target import Target

pytestmark = pytest.mark.xdist_group("cdk")


@pytest.fixture
def add_stack(stack):
    from aws_cdk import App

    from infra import app

    # The shared folder already holds the bundle.
    return lambda **context: app.add_stack(App(outdir=str(stack.outdir), context=context))


def test_without_the_cdk_cli_the_example_stands_in_and_says_so(add_stack, capsys):
    assert add_stack().stack_name == "gpuscaler-example"
    assert "settings.example.yaml" in capsys.readouterr().err


def test_the_cdk_cli_is_never_given_the_example(add_stack, monkeypatch):
    monkeypatch.setenv("CDK_CLI_VERSION", "2.1149.0")

    with pytest.raises(InputError, match="add -c config=FILE"):
        add_stack()


def test_the_stack_is_named_after_the_cluster_in_the_users_file(add_stack, tmp_path):
    (tmp_path / "mine.yaml").write_text("cluster: ml-prod\r\n", encoding="utf-16")

    assert add_stack(config=str(tmp_path / "mine.yaml")).stack_name == "gpuscaler-ml-prod"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("dryRun: true", "needs the name of its cluster"),
        ("cluster: a\ndryrun: true", "did you mean 'dryRun'"),
        ("cluster: arn:aws:eks:us-east-1:111122223333:cluster/a", "not the name of an EKS cluster"),
        ("cluster: a*\nkubeconfigSecret: a", "letters, digits"),
        ("cluster: a\nkubeconfigSecret: a*", "name or the complete ARN"),
        ("cluster: a\nkubeconfigSecret: arn:aws:secretsmanager:us-east-1:111122223333:secret:a", "complete ARN"),
        (json.dumps({"cluster": "a", "groups": {f"g{n}": {"idleTimeout": "9m"} for n in range(150)}}), "4 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unusable_settings_give_one_line_with_the_file_and_the_cause(add_stack, tmp_path, text, cause):
    path = tmp_path / "mine.yaml"
    if text:
        path.write_text(text)

    with pytest.raises(InputError, match=rf"\A{re.escape(str(path))}: .*{cause}.*\Z"):
        add_stack(config=str(path))


def test_a_kubeconfig_pasted_in_place_of_its_secrets_name_is_not_echoed(add_stack, tmp_path):
    (tmp_path / "mine.yaml").write_text("cluster: a\nkubeconfigSecret: |\n  token: hunter2")

    with pytest.raises(InputError, match="kubeconfigSecret") as caught:
        add_stack(config=str(tmp_path / "mine.yaml"))

    assert "hunter2" not in str(caught.value)


def test_clusters_with_like_names_get_valid_stack_names_of_their_own():
    clusters = ["a-b", "a_b", "a.b", "a" * 255 + "b", "a" * 255 + "c"]

    names = {Target(cluster, "secret").stack_name for cluster in clusters}

    assert len(names) == len(clusters)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,127}", name) for name in names)
