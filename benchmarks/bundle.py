"""The size of the functions' bundle, and the CPU time that importing the reconcile handler from it takes.

    python -m benchmarks.bundle [--runs N]

docs/benchmarks.md gives the method and the figures.
"""

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuscaler_cdk import bundle

TARGET_RATIO = 2.0
LIBRARIES = "import boto3, pydantic, aws_lambda_powertools"
LIBRARIES_IN_USE = f"{LIBRARIES}; type('Model', (pydantic.BaseModel,), {{}})"
"""pydantic loads most of itself only when the first model is defined."""
HANDLER = "import gpuscaler.handlers.reconcile"
NATIVE_PACKAGES = ("charset_normalizer", "msgspec", "pydantic_core", "yaml")
"""The bundle's are for arm64, so this machine's builds of the same versions stand in."""


def run(statement: str, path: list[Path], *flags: str) -> subprocess.CompletedProcess[str]:
    """Run a statement in a new interpreter that sees only the standard library and `path`, and prints its CPU time."""
    script = (
        "import sys, time; sys.path[:0] = sys.argv[1:]; began = time.process_time(); "
        f"{statement}; print(time.process_time() - began)"
    )
    environment = {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    command = [sys.executable, "-I", "-S", *flags, "-c", script, *map(str, path)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def stand_ins(folder: Path) -> Path:
    folder.mkdir()
    for package in NATIVE_PACKAGES:
        spec = find_spec(package)
        assert spec is not None
        (folder / package).symlink_to(Path(str(spec.origin)).parent)
    return folder


def milliseconds_by_package(path: list[Path], runs: int) -> Counter[str]:
    """Measure import time by package. It is wall time, so each module counts with its best run."""
    best: dict[str, int] = {}
    for _ in range(runs):
        for line in run(HANDLER, path, "-X", "importtime").stderr.splitlines()[1:]:
            own, _, module = (cell.strip() for cell in line.removeprefix("import time:").split("|"))
            best[module] = min(int(own), best.get(module, sys.maxsize))
    micros: Counter[str] = Counter()
    for module, own_micros in best.items():
        parts = module.split(".")
        package = ".".join(parts[:2]) if parts[0] == "gpuscaler" else parts[0]
        micros["standard library" if package in sys.stdlib_module_names else package] += own_micros
    return Counter({package: round(total / 1000) for package, total in micros.items()})


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description="The bundle's size and the reconcile handler's import time.")
    parser.add_argument("--runs", type=int, default=15)
    runs = max(1, parser.parse_args().runs)
    with TemporaryDirectory() as scratch:
        code = bundle.build(Path(scratch))
        zipped = Path(shutil.make_archive(f"{scratch}/code", "zip", code)).stat().st_size / 1e6
        largest = sorted(((megabytes(entry), entry.name) for entry in code.iterdir()), reverse=True)[:5]
        print(f"Bundle: {megabytes(code):.1f} MB, {zipped:.1f} MB zipped")
        print("  " + ", ".join(f"{name} {size:.1f}" for size, name in largest))

        path = [stand_ins(Path(scratch, "native")), code]
        statements = (LIBRARIES, LIBRARIES_IN_USE, HANDLER)
        # In turns, so that a busy spell falls on all three.
        rounds = [[float(run(statement, path).stdout) for statement in statements] for _ in range(runs)]
        libraries, in_use, handler = map(min, zip(*rounds, strict=True))
        print(f"Import, CPU time, best of {runs}:")
        print(f"  the reconcile handler          {handler * 1000:4.0f} ms")
        print(f"  boto3, pydantic and Powertools {libraries * 1000:4.0f} ms: ratio {handler / libraries:.2f}")
        print(f"  the same, and one empty model  {in_use * 1000:4.0f} ms: ratio {handler / in_use:.2f}")
        spent = milliseconds_by_package(path, min(runs, 5)).most_common(12)
        print("The handler's, in ms: " + ", ".join(f"{package} {taken}" for package, taken in spent))
    if handler > TARGET_RATIO * libraries:
        print(f"The first ratio is over the target of {TARGET_RATIO:g}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
