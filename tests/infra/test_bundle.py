import importlib.util
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from gpuscaler.errors import UnavailableError
from gpuscaler_cdk import bundle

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

    assert {"boto3", "pydantic"} <= bundled.keys()
    assert bundled == {name: metadata.version(name) for name in bundled}


def test_what_only_a_laptop_needs_is_left_out(code):
    names = ("gpuscaler/cli", "gpuscaler/sim", "typer", "rich", "moto", "aws_cdk")

    assert [name for name in names if (code / name).exists()] == []


@pytest.mark.parametrize("function", ["reconcile", "watch"])
def test_a_handler_imports_from_its_bundle_alone_and_accepts_its_environment(stack, function, tmp_path):
    # The two packages with arm64 libraries are replaced by this machine's builds of the same versions.
    for package in ("pydantic_core", "yaml"):
        (tmp_path / package).symlink_to(Path(importlib.util.find_spec(package).origin).parent)
    module, _, name = stack.function(function)["Handler"].rpartition(".")
    script = (
        f"import sys; sys.path[:0] = sys.argv[1:]; from {module} import {name}, dependencies; "
        f"assert callable({name}); assert dependencies()[0].settings.cluster == 'prod'"
    )

    result = subprocess.run(
        [sys.executable, "-I", "-S", "-B", "-c", script, tmp_path, stack.code(function)],
        env=stack.function(function)["Environment"]["Variables"]
        | {name: value for name, value in os.environ.items() if name.startswith("AWS_")},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr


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


def test_a_failed_build_names_the_dependency_and_is_not_reused(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("UV_OFFLINE", "1")
        patch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
        with pytest.raises(UnavailableError, match="jmespath"):
            bundle.build(tmp_path, source)

    assert (bundle.build(tmp_path, source) / "jmespath").is_dir()
