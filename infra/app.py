"""The CDK app: one stack, from the settings file that `-c config=FILE` names."""

import os
import sys
from pathlib import Path

from aws_cdk import App

from gpuscaler.errors import GpuscalerError, InputError
from gpuscaler.model.settings import parse_settings
from gpuscaler_cdk.stack import GpuscalerStack

EXAMPLE = Path(__file__).with_name("settings.example.yaml")


def add_stack(app: App) -> GpuscalerStack:
    path = _settings_file(app)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        return GpuscalerStack(app, parse_settings(data))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings_file(app: App) -> Path:
    if given := app.node.try_get_context("config"):
        return Path(str(given)).expanduser()
    # The CDK CLI sets this variable, and does not tell the app whether it is about to deploy.
    if "CDK_CLI_VERSION" in os.environ:
        raise InputError(f"no settings file: add -c config=FILE (infra/{EXAMPLE.name} is a start)")
    print(f"Synthesising from infra/{EXAMPLE.name}. To deploy: cdk deploy -c config=FILE", file=sys.stderr)
    return EXAMPLE


def main() -> int:
    app = App()
    try:
        add_stack(app)
    except GpuscalerError as error:
        print(f"gpuscaler: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    app.synth()
    return 0


if __name__ == "__main__":
    sys.exit(main())
