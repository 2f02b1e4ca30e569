"""The CDK app: a stack for each settings file that `-c config=PATH[,PATH...]` names. A path may be a folder."""

import os
import sys
from pathlib import Path

from aws_cdk import App

from gpuscaler.errors import GpuscalerError, InputError
from gpuscaler_cdk.files import blaming, stacks_in
from gpuscaler_cdk.stack import GpuscalerStack

EXAMPLE = Path(__file__).with_name("settings.example.yaml")


def add_stacks(app: App) -> list[GpuscalerStack]:
    stacks = []
    for id, (file, settings) in stacks_in(_settings_paths(app)).items():
        with blaming(file):
            stacks.append(GpuscalerStack(app, settings, id=id))
    return stacks


def _settings_paths(app: App) -> list[Path]:
    given = app.node.try_get_context("config") or ""
    names = given if isinstance(given, list) else str(given).split(",")
    if paths := [Path(name).expanduser() for entry in names if (name := str(entry).strip())]:
        return paths
    # The CDK CLI sets this variable, and does not tell the app whether it is about to deploy.
    if "CDK_CLI_VERSION" in os.environ:
        raise InputError(f"no settings file: add -c config=FILE (infra/{EXAMPLE.name} is a start)")
    print(f"Synthesising from infra/{EXAMPLE.name}. To deploy: npx cdk deploy -c config=FILE", file=sys.stderr)
    return [EXAMPLE]


def main() -> int:
    app = App()
    try:
        add_stacks(app)
    except GpuscalerError as error:
        print(f"gpuscaler: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    app.synth()
    return 0


if __name__ == "__main__":
    sys.exit(main())
