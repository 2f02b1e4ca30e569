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
