"""The flag --cluster, which every command that takes --stack has."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Annotated, Any

import typer

named_cluster: ContextVar[str | None] = ContextVar("named_cluster", default=None)
"""The flag's value while a command runs. `inputs.with_named_cluster` puts it in the settings."""

_FLAG = inspect.Parameter(
    "cluster",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        str | None, typer.Option(metavar="NAME", help="The cluster, as in its groups' tag gpuscaler:cluster.")
    ],
)


def add_cluster_flag(app: typer.Typer) -> None:
    """Give --cluster to each of the app's live commands."""
    for command in app.registered_commands:
        if command.callback and "stack" in inspect.signature(command.callback).parameters:
            command.callback = _with_flag(command.callback)


def _with_flag(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def invoke(cluster: str | None, **arguments: Any) -> Any:
        if cluster is not None and cluster.split() != [cluster]:
            raise typer.BadParameter("a cluster's name is not empty, and has no spaces", param_hint="--cluster")
        token = named_cluster.set(cluster)
        try:
            return command(**arguments)
        finally:
            named_cluster.reset(token)

    signature = inspect.signature(command)
    invoke.__dict__["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), _FLAG])
    return invoke
