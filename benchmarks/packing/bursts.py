"""Pods that arrive together: consecutive ones from a trace, or made up from a seed."""

import csv
import random
from collections.abc import Sequence
from pathlib import Path

from gpuscaler.simulate.workload import DAY, Job


def read_requests(path: Path) -> list[Job]:
    """Read the GPU pods of a file in the format of Alibaba's cluster-trace-gpu-v2023, oldest first.

    Unlike the simulator's reader, this keeps the pods that never ran, since a burst needs only their requests.
    """
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = sorted(csv.DictReader(file), key=lambda row: int(row["creation_time"]))
        pods = [_job(*(int(row[n]) for n in ("num_gpu", "gpu_milli", "cpu_milli", "memory_mib"))) for row in rows]
    except OSError as error:
        raise SystemExit(f"{path}: {error.strerror}") from None
    except KeyError as error:
        raise SystemExit(f"{path}: it has no column {error}") from None
    except (ValueError, TypeError, csv.Error):
        raise SystemExit(f"{path}: it is not a CSV file with whole numbers for the requests") from None
    return [pod for pod in pods if pod.gpus > 0]


def synthetic(count: int = 5000) -> list[Job]:
    """Make up pods of eighty sizes, a few of them common and most rare."""
    rng, sizes = random.Random(0), []
    for rank in range(80):
        gpus = rng.choice((1, 1, 1, 1, 2, 4)) if rank > 15 else 1
        share = rng.choice((250, 500, 750, 1000, 1000)) if gpus == 1 else 1000
        cpu = gpus * rng.randrange(2000, 16_000, 100)
        sizes.append(_job(gpus, share, cpu, int(cpu * rng.uniform(1.5, 5))))
    return rng.choices(sizes, [1 / (rank + 2) for rank in range(len(sizes))], k=count)


def burst(pods: Sequence[Job], size: int, seed: int) -> Sequence[Job]:
    if len(pods) < size:
        raise SystemExit(f"a burst of {size} needs that many GPU pods, and there are only {len(pods)}")
    start = random.Random(f"{size} {seed}").randint(0, len(pods) - size)
    return pods[start : start + size]


def _job(gpus: int, gpu_milli: int, cpu_milli: int, memory_mib: int) -> Job:
    return Job(0, DAY, gpus * gpu_milli / 1000, cpu_milli, memory_mib)
