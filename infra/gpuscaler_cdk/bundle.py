"""The code of both functions: gpuscaler and its dependencies for arm64, put together by uv, without Docker.

The bundle mirrors the environment that builds it. It holds the versions installed there, and runs on the Lambda
runtime of the same Python, since only that Python can compile its bytecode and vouch for those versions.
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from py_compile import PycInvalidationMode
from tempfile import TemporaryDirectory

import gpuscaler
from gpuscaler.errors import UnavailableError
from gpuscaler.model.settings import BUNDLED_SETTINGS
from gpuscaler.parsing.text import one_line
from gpuscaler.release import BUNDLED_RELEASE, LAPTOP_PACKAGES, release_of

LAPTOP_REQUIREMENTS = ("rich", "typer")
SOURCE = Path(gpuscaler.__file__).parent

_NEWEST_RUNTIME = (3, 14)
_VERSION = min(sys.version_info[:2], _NEWEST_RUNTIME)
PYTHON = "{}.{}".format(*_VERSION)
# Lambda runs Python 3.11 on Amazon Linux 2, and later ones on Amazon Linux 2023.
_GLIBC = 26 if _VERSION < (3, 12) else 34
_CEL = "cel-expr-python"
_CEL_EXTENSIONS = ("ext_bindings", "ext_optional", "ext_strings")
_CAN_COMPILE = sys.implementation.cache_tag == "cpython-{}{}".format(*_VERSION)


def build(outdir: Path, source: Path = SOURCE) -> Path:
    """Build the bundle, and return its folder, which is named by a digest of its contents.

    `outdir` keeps the latest, which is reused while nothing that could change it has changed.
    """
    cache = outdir / ".gpuscaler-bundle"
    built = cache / f"{_digest_of_inputs(source)}.name"
    if built.exists() and (bundle := cache / built.read_text()).is_dir():
        return bundle
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir(parents=True)
    with TemporaryDirectory(dir=cache) as scratch:
        draft = Path(scratch, "bundle")
        _install_dependencies(draft, Path(scratch, "constraints.txt"))
        for file in _files(source):
            (draft / "gpuscaler" / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, draft / "gpuscaler" / file)
        (draft / "gpuscaler" / BUNDLED_RELEASE).write_text(release_of(source), encoding="utf-8")
        bundle = cache / _digest(draft, _all_files(draft), PYTHON, _CAN_COMPILE)
        if _CAN_COMPILE:
            _compile(draft)
        _make_readable(draft)
        draft.rename(bundle)
        Path(scratch, "name").write_text(bundle.name)
        Path(scratch, "name").rename(built)
    return bundle


def with_settings(bundle: Path, settings: str) -> Path:
    """Copy the bundle, add one cluster's settings, and return the copy's folder, which is named by a digest of both."""
    copy = bundle.with_name(sha256(f"{bundle.name}{settings}".encode()).hexdigest())
    if not copy.exists():
        with TemporaryDirectory(dir=bundle.parent) as scratch:
            draft = shutil.copytree(bundle, Path(scratch, "bundle"), copy_function=_link_or_copy)
            (draft / "gpuscaler" / BUNDLED_SETTINGS).write_bytes(settings.encode())
            _make_readable(draft)
            draft.rename(copy)
    return copy


def _make_readable(folder: Path) -> None:
    """Set modes that do not depend on the umask. CDK's zip keeps them, and Lambda reads the files as another user."""
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy(source, destination)


def _digest_of_inputs(source: Path) -> str:
    builder = Path(__file__).read_bytes()
    return _digest(source, _files(source), PYTHON, _CAN_COMPILE, _requirements(), _installed(), builder)


def _digest(folder: Path, files: list[Path], *more: object) -> str:
    digest = sha256(repr(more).encode())
    for file in files:
        digest.update(file.as_posix().encode() + sha256((folder / file).read_bytes()).digest())
    return digest.hexdigest()


def _all_files(folder: Path) -> list[Path]:
    """List a folder's files, without bytecode, which follows from the rest."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(file for file in files if "__pycache__" not in file.parts)


def _files(source: Path) -> list[Path]:
    return [file for file in _all_files(source) if file.parts[0] not in LAPTOP_PACKAGES]


def _requirements() -> list[str]:
    return [
        line
        for line in metadata.requires("gpuscaler") or ()
        if "extra ==" not in line and re.split(r"[^\w.-]", line)[0] not in LAPTOP_REQUIREMENTS
    ]


def _installed() -> list[str]:
    names = {distribution.name for distribution in metadata.distributions()}
    return sorted(f"{name}=={metadata.version(name)}" for name in names if name)


def _install_dependencies(folder: Path, constraints: Path) -> None:
    constraints.write_text("\n".join(_installed()))
    # uv knows no platform between glibc 2.17 and 2.28, and the CEL library's wheel is for 2.26.
    newer = [line for line in _requirements() if _GLIBC >= 28 or line.startswith(_CEL)]
    older = [line for line in _requirements() if line not in newer]
    for platform, requirements in ("aarch64-manylinux_2_28", newer), ("aarch64-manylinux2014", older):
        if requirements:
            _install(requirements, platform, folder, constraints)
    _check_glibc(folder)
    for file in folder.glob("cel_expr_python/ext/ext_*"):
        if not file.name.startswith(_CEL_EXTENSIONS):
            file.unlink()
    # Scripts name this machine's interpreter, and Lambda runs none.
    shutil.rmtree(folder / "bin", ignore_errors=True)
    # The installer's own files differ by machine and by its version: RECORD holds the digests of those scripts.
    for pattern in (".lock", *(f"*.dist-info/{name}" for name in ("RECORD", "INSTALLER", "REQUESTED", "uv_*.json"))):
        for file in folder.glob(pattern):
            file.unlink()


def _check_glibc(folder: Path) -> None:
    """Raise UnavailableError if a package's wheel needs a later glibc than the Lambda runtime has."""
    for package in metadata.distributions(path=[str(folder)]):
        tags = (package.read_text("WHEEL") or "").replace("manylinux2014", "manylinux_2_17")
        if (needed := min(map(int, re.findall(r"manylinux_2_(\d+)", tags)), default=0)) > _GLIBC:
            raise UnavailableError(
                f"{package.name} {package.version} needs glibc 2.{needed}, and Lambda's Python {PYTHON} has "
                f"2.{_GLIBC}; install the version in requirements.lock, or deploy from a later Python"
            )


def _install(requirements: list[str], platform: str, folder: Path, constraints: Path) -> None:
    command = [
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--color=never", "--link-mode=copy"),
        *("--python", sys.executable, "--python-version", PYTHON, "--python-platform", platform),
        *("--only-binary", ":all:", "--constraint", str(constraints), "--target", str(folder), *requirements),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise UnavailableError(
            f"uv could not fetch the functions' dependencies for arm64: {one_line(result.stderr, 600)}"
        )


def _compile(folder: Path) -> None:
    # Lambda's disk is read-only and CDK's zip resets file times, so bytecode checked by time would never be used.
    compileall.compile_dir(
        folder, ddir="/var/task", quiet=1, optimize=0, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH
    )
