import json
import os
import sys

import pytest

from gpuscaler.errors import UnavailableError
from gpuscaler.kube.kubeconfig import from_environment, from_secret
from gpuscaler.sim.timeline import Timeline
from tests.builders import NOW


def config(user, **cluster):
    return {
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"} | cluster}],
        "users": [{"name": "u", "user": user}],
    }


@pytest.fixture
def use(tmp_path, monkeypatch):
    def write(*configs):
        for index, each in enumerate(configs):
            (tmp_path / str(index)).write_text(json.dumps(each))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / str(index)) for index in range(len(configs))))

    return write


def test_the_first_file_to_define_a_name_wins(use, tmp_path):
    (tmp_path / "token").write_text("first\n")
    use({"users": config({"tokenFile": "token"})["users"]}, config({"token": "second"}))

    assert from_environment(Timeline(NOW)).identify(False).token == "first"


def test_an_exec_plugin_is_run_again_only_when_its_token_expires(use):
    status = "{'token': str(os.getpid()), 'expirationTimestamp': os.environ['END']}"
    script = f"import json, os; print(json.dumps(dict(status={status})))"
    plugin = {
        "command": sys.executable,
        "args": ["-c", script],
        "env": [{"name": "END", "value": "2026-12-01T12:14:00Z"}],
    }
    use(config({"exec": plugin}))
    clock = Timeline(NOW)
    endpoint = from_environment(clock)

    first = endpoint.identify(False).token
    assert endpoint.identify(False).token == first
    clock.sleep(14 * 60)
    assert endpoint.identify(False).token != first


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (config({"exec": {"command": "true"}}), "cannot run an exec plugin"),
        (config({"tokenFile": "token"}), "must hold the data"),
        (config({"token": "s3cret"}, **{"insecure-skip-tls-verify": True}), "is refused"),
        (config({"token": "s3cret"}, server="http://api.example.com"), "https"),
        (config({"token": "s3cret\nx"}), "header"),
    ],
)
def test_a_kubeconfig_in_a_secret_is_held_to_more(content, cause):
    with pytest.raises(UnavailableError, match=cause) as raised:
        from_secret("kube", json.dumps(content).encode(), Timeline(NOW))
    assert "s3cret" not in str(raised.value)


def program(script, **more):
    return {"exec": {"command": sys.executable, "args": ["-c", script]} | more}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (config({"client-key": "s3cret" * 60}), "goes under client-key-data"),
        (config({"tokenFile": "s3cret"}), "goes under token"),
        (config({"tokenFile": "s3cret\0"}), "not a path"),
        (config({}, server="https://bob:s3cret@127.0.0.1:1"), "holds a password"),
        (config({}, server="https://127.0.0.1:1/?token=s3cret"), "or a query"),
        (config({}, server="https://127.0.0.1:s3cret"), "not a valid"),
        (config({}, **{"proxy-url": "http://bob:s3cret/x@127.0.0.1:1"}), "percent-encode"),
        (config({}, **{"proxy-url": "s3cret:x@127.0.0.1:1"}), "proxy-url"),
        (config(program("import sys; print('s3cret'); sys.exit('s3cret')")), "exit status 1"),
        (config(program("print('s3cret')")), "no ExecCredential"),
        (config(program("", env=[{"name": "A=s3cret"}])), "args or env"),
        (config({"exec": {"command": "login --token s3cret"}}), "could not be run"),
        (config({}) | {"contexts": [{"name": "prod", "context": {"cluster": "c", "user": "s3cret"}}]}, "its users"),
    ],
)
def test_an_error_names_the_cause_and_no_secret(use, content, cause):
    use(content)

    with pytest.raises(UnavailableError, match=cause) as raised:
        from_environment(Timeline(NOW))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "text", ["token: 's3cret", "token: s3cret: x", "token: *s3cret", "a: {token:s3cret, token:s3cret}", '{"a": s3cret}']
)
def test_a_syntax_error_gives_the_line_and_does_not_quote_it(text):
    with pytest.raises(UnavailableError, match="line 1") as raised:
        from_secret("kube", text.encode(), Timeline(NOW))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("value", ["users:\n- user: {token: s3cret}", "s3cret" * 100])
def test_a_kubeconfig_in_place_of_its_path_is_not_printed(monkeypatch, value):
    monkeypatch.setenv("KUBECONFIG", value)

    with pytest.raises(UnavailableError, match="not its content") as raised:
        from_environment(Timeline(NOW))
    assert "s3cret" not in str(raised.value)
