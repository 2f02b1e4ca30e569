"""Name the running code, so that two builds of one version can be told apart."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from gpuscaler import __version__

LAPTOP_PACKAGES = ("cli", "deploy", "sim", "simulate", "status", "testing")
"""The packages that are not deployed."""
BUNDLED_RELEASE = "release.txt"
"""The file in which a bundle has its name, so that a cold start need not read every module."""


@cache
def release() -> str:
    """Return the running code's name, such as `0.2.0+1f0c9a2e`."""
    return release_of(Path(__file__).parent)


def release_of(source: Path) -> str:
    """Return the version, and a digest of the package's code that is deployed."""
    if (source / BUNDLED_RELEASE).is_file():
        return (source / BUNDLED_RELEASE).read_text(encoding="utf-8")
    digest = sha256()
    files = (path.relative_to(source) for path in source.rglob("*") if path.suffix in (".py", ".csv"))
    for name in sorted(file.as_posix() for file in files if file.parts[0] not in LAPTOP_PACKAGES):
        # Git on Windows changes the line endings.
        digest.update(name.encode() + sha256((source / name).read_bytes().replace(b"\r\n", b"\n")).digest())
    return f"{__version__}+{digest.hexdigest()[:8]}"
