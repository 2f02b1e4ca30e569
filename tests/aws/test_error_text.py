"""No error of a call to AWS quotes a password or a token."""

import socket
import sys

import boto3
import pytest

from gpuscaler.aws.clients import Aws, aws_errors
from gpuscaler.errors import UnavailableError


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def failure():
    with pytest.raises(UnavailableError) as raised, aws_errors("reading"):
        Aws(boto3.Session()).ec2_once.describe_instances()
    assert "s3cret" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://bob:s3cret@{}", '"http://127.0.0.1:'),
        ("http://{}/?token=s3cret", '"http://127.0.0.1:'),
        ("http://bob:s3cret/x@{}", "AWS_ENDPOINT_URL"),
        ("bob:s3cret@{}", "AWS_ENDPOINT_URL"),
    ],
)
def test_an_endpoint_is_named_without_its_password(monkeypatch, closed_port, url, cause):
    monkeypatch.setenv("AWS_ENDPOINT_URL", url.format(closed_port))

    assert cause in failure()


def test_a_session_token_with_a_line_break_is_not_printed(monkeypatch, closed_port):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{closed_port}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "s3cret\nmore")

    assert "stray characters" in failure()


def test_the_output_of_a_credential_process_is_not_printed(monkeypatch, closed_port, tmp_path):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {sys.executable} -c \"exit('s3cret')\"")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{closed_port}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")

    assert "custom-process gave no credentials" in failure()
