import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from gpuscaler.errors import InputError, UnavailableError
from gpuscaler.model.settings import Settings, parse_settings
from gpuscaler_cdk import bundle, settings_file
from tests.infra.conftest import Deployed

pytestmark = pytest.mark.xdist_group("cdk")

ELF_AARCH64 = (183).to_bytes(2, "little")


@pytest.fixture
def code(stack):
    return stack.code("reconcile")


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A package of one module and one small dependency, which builds quickly."""
    monkeypatch.setattr(bundle, "_requirements", lambda: ["jmespath"])
    folder = tmp_path / "source"
    (folder / "cli").mkdir(parents=True)
    (folder / "__init__.py").write_text("")
    return folder


def test_compiled_code_is_for_the_functions_architecture_and_python(stack, code):
    function = stack.function("reconcile")
    libraries = list(code.rglob("*.so"))

    assert function["Architectures"] == ["arm64"]
    assert {library.read_bytes()[18:20] for library in libraries} == {ELF_AARCH64}
    assert all(function["Runtime"].replace(".", "").replace("python", "cpython-") in each.name for each in libraries)


def test_dependencies_have_the_versions_that_the_tests_ran_with(code):
    bundled = {each.name: each.version for each in metadata.distributions(path=[str(code)])}

    assert {"boto3", "cel-expr-python", "charset-normalizer", "pydantic"} <= bundled.keys()
    assert bundled == {name: metadata.version(name) for name in bundled}


def test_what_only_a_laptop_needs_is_left_out(code):
    names = ("gpuscaler/cli", "gpuscaler/sim", "typer", "rich", "moto", "aws_cdk")

    assert [name for name in names if (code / name).exists()] == []


def test_the_bundle_holds_the_cel_extensions_that_are_used_and_fits_in_a_function(code):
    used = set(re.findall(r"\bext_\w+", (code / "gpuscaler/schedule/cel/library.py").read_text()))

    assert {library.name.partition(".")[0] for library in code.glob("cel_expr_python/**/*.so")} == {"cel", *used}
    assert sum(file.stat().st_size for file in code.rglob("*")) < 250 * 2**20


def test_a_wheel_that_needs_a_later_glibc_than_lambda_has_is_refused(code, monkeypatch):
    monkeypatch.setattr(bundle, "_GLIBC", 25)

    with pytest.raises(UnavailableError, match=r"needs glibc 2\.2[68]"):
        bundle._check_glibc(code)


def settings_read_by(stack, function, scratch, references=None):
    """Run a handler's first steps from its asset alone, in its environment, and return the settings that it read."""
    # The packages with arm64 libraries are replaced by this machine's builds of the same versions.
    for package in {
        library.relative_to(stack.code(function)).parts[0] for library in stack.code(function).glob("*/**/*.so")
    }:
        (scratch / package).symlink_to(importlib.util.find_spec(package).submodule_search_locations[0])
    module, _, name = stack.function(function)["Handler"].rpartition(".")
    script = (
        f"import sys; sys.path[:0] = sys.argv[1:]; from {module} import {name}, dependencies; "
        f"assert callable({name}); print(dependencies()[0].settings.as_json())"
    )
    variables = stack.function(function)["Environment"]["Variables"]
    assert len(json.dumps(variables)) < 1024

    result = subprocess.run(
        [sys.executable, "-I", "-S", "-B", "-Xutf8", "-c", script, scratch, stack.code(function)],
        env={name: (references or {}).get(value, value) for name, value in variables.items()}
        | {name: value for name, value in os.environ.items() if name.startswith("AWS_")},
        capture_output=True,
        encoding="utf-8",
    )

    assert result.returncode == 0, result.stderr
    return parse_settings(result.stdout.encode())


@pytest.mark.parametrize("function", ["reconcile", "watch"])
@pytest.mark.parametrize("name", ["eks", "secret_name"])
def test_a_handler_imports_from_its_bundle_alone_and_reads_its_own_stacks_settings(stacks, name, function, tmp_path):
    assert settings_read_by(stacks[name], function, tmp_path) == stacks[name].settings


def test_200_groups_with_headroom_reach_the_function_and_so_does_a_name_that_is_a_token(stack, tmp_path):
    from aws_cdk import App, CfnOutput, CfnParameter, Stack

    from gpuscaler_cdk import Gpuscaler

    def settings(generated):
        headroom = {"pods": 2, "requests": {"nvidia.com/gpu": 1, "memory": "8Gi"}, "days": "Mon-Fri"}
        groups = {f"inference-{number}": {"headroom": headroom | {"pods": number + 1}} for number in range(200)}
        groups |= {generated: {"idleTimeout": "9m"}, "$HOME-${x}-é*": {"idleTimeout": "2m"}}
        return parse_settings(json.dumps({"cluster": "big", "groups": groups}).encode())

    shutil.copytree(stack.outdir / ".gpuscaler-bundle", tmp_path / "out/.gpuscaler-bundle", copy_function=os.link)
    app = App(outdir=str(tmp_path / "out"))
    own = Stack(app, "Own")
    scaler = Gpuscaler(own, "Gpuscaler", settings=settings(CfnParameter(own, "Group").value_as_string))
    CfnOutput(own, "QueueUrl", value=scaler.queue.queue_url)
    CfnOutput(own, "DeadLetterUrl", value=scaler.dead_letters.queue_url)
    deployed = Deployed(own, app.synth().get_stack_artifact("Own"), None)

    read = settings_read_by(deployed, "reconcile", tmp_path, {"<Group>": "Own-Group-1A2B"})

    assert read == settings("Own-Group-1A2B")
    assert read.for_group("inference-199").headroom[0].pods == 200


def test_the_asset_changes_with_the_settings_and_with_the_code_and_with_nothing_else(tmp_path):
    for code in "ab":
        (tmp_path / code / "gpuscaler").mkdir(parents=True)

    def asset(code, key):
        text, _ = settings_file.render(parse_settings(json.dumps({"groups": {key: {"idleTimeout": "9m"}}}).encode()))
        return bundle.with_settings(tmp_path / code, text).name

    assert len({asset("a", "t4"), asset("a", "t4"), asset("a", "l4"), asset("b", "t4")}) == 3
    assert asset("a", "${Token[TOKEN.12]}") == asset("a", "${Token[TOKEN.345]}")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([f"${{Token[TOKEN.{number}]}}" for number in range(41)], "41 CDK tokens"),
        ([f"{number:0200}" for number in range(1400)], "could not read these settings"),
    ],
)
def test_settings_that_a_function_could_not_take_are_refused_before_the_deploy(names, cause):
    settings = Settings.model_validate({"groups": {name: {"idleTimeout": "9m"} for name in names}})

    with pytest.raises(InputError, match=cause):
        settings_file.render(settings)


def test_bytecode_is_used_whatever_time_the_zip_gives_the_files(code, tmp_path):
    shutil.copytree(code / "gpuscaler", tmp_path / "gpuscaler", copy_function=shutil.copyfile)
    script = "import sys; sys.path[:0] = sys.argv[1:]; import gpuscaler.errors"

    log = subprocess.run([sys.executable, "-ISBv", "-c", script, tmp_path], capture_output=True, text=True).stderr

    has_bytecode = f"code object from '{tmp_path}/gpuscaler/__pycache__/errors." in log
    assert has_bytecode == ("{}.{}".format(*sys.version_info) == bundle.PYTHON)


def test_a_bundle_is_reused_until_its_own_code_changes(source, tmp_path):
    first = bundle.build(tmp_path, source)
    (first / "mark").touch()
    (source / "cli" / "main.py").write_text("")
    assert (bundle.build(tmp_path, source) / "mark").exists()

    (source / "__init__.py").write_text("CHANGED = True")
    second = bundle.build(tmp_path, source)

    assert second.name != first.name
    assert (second / "gpuscaler" / "__init__.py").read_text() == "CHANGED = True"


def test_a_bundle_changes_with_a_package_that_it_holds_and_with_no_other(source, tmp_path, monkeypatch):
    def name(*installed):
        monkeypatch.setattr(bundle, "_installed", lambda: list(installed))
        return bundle.build(tmp_path, source).name

    pinned = f"jmespath=={metadata.version('jmespath')}"

    assert name(pinned) == name(pinned, "moto==5.2.0") != name("jmespath==0.10.0")
    assert not list(tmp_path.rglob("RECORD")), "it holds digests of scripts that name this machine's Python"


def test_a_failed_build_names_the_dependency_and_is_not_reused(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("UV_OFFLINE", "1")
        patch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
        with pytest.raises(UnavailableError, match="jmespath"):
            bundle.build(tmp_path, source)

    assert (bundle.build(tmp_path, source) / "jmespath").is_dir()


def test_lambda_can_read_a_bundle_built_under_a_strict_umask(source, tmp_path):
    before = os.umask(0o077)
    try:
        built = bundle.with_settings(bundle.build(tmp_path / "out", source), "{}")
    finally:
        os.umask(before)

    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in built.rglob("*")} == {
        (True, 0o755),
        (False, 0o644),
    }
