"""boto3 sessions that can reach only an in-process moto, whatever the user's environment says."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import format_datetime
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import boto3
import botocore.loaders
import botocore.session
from botocore.exceptions import ClientError
from moto import mock_aws
from moto.moto_api._internal import mock_random

from gpuscaler.clock import Clock

_ISOLATED = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
    "ignore_configured_endpoint_urls": (None, None, True, None),
}


@contextmanager
def mocked() -> Iterator[None]:
    with patch.dict(os.environ, {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false", "TEST_SERVER_MODE": "false"}), mock_aws():
        mock_random.seed(0)
        yield


def plain_session(region: str) -> boto3.Session:
    core = botocore.session.Session(session_vars=_ISOLATED)
    core.register_component("data_loader", _loader())
    return boto3.Session("testing", "testing", region_name=region, botocore_session=core)


@cache
def moto_client(region: str, service: str) -> Any:
    """Return a moto client that every simulation shares, since making one takes longer than many calls."""
    return plain_session(region).client(service)  # type: ignore[call-overload]


def answered_session(
    region: str, clock: Clock, answer: Callable[[str, str, dict[str, Any]], dict[str, Any]]
) -> boto3.Session:
    """Return a session whose calls botocore validates as usual, and then passes to `answer(service, operation,
    parameters)`.
    """

    def keep(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        context["given"] = dict(params)

    def reply(model: Any, context: dict[str, Any], **_: Any) -> tuple[Any, Any]:
        try:
            parsed = answer(model.service_model.service_name, model.name, context["given"])
            headers = {"date": format_datetime(clock.now())}
            return SimpleNamespace(status_code=200), parsed | {"ResponseMetadata": {"HTTPHeaders": headers}}
        except ClientError as error:
            return SimpleNamespace(status_code=error.response["ResponseMetadata"]["HTTPStatusCode"]), error.response

    session = plain_session(region)
    session.events.register("provide-client-params", keep)
    session.events.register("before-call", reply)  # type: ignore[arg-type]
    return session


def refusal(code: str, message: str, status: int = 400) -> ClientError:
    response: Any = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return ClientError(response, "")


@cache
def _loader() -> botocore.loaders.Loader:
    """Return one shared loader, since reading EC2's service model takes a third of a second."""
    return botocore.loaders.create_loader()
