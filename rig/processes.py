"""Child processes that log to a file and never outlive their `with` block, and waiting for what they do."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

LOOPBACK = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def eventually(what: str, probe: Callable[[], T | None], timeout: float = 30) -> T:
    """Poll `probe`, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s until {what}")
        time.sleep(0.05)
    return value


class Process:
    def __init__(self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str]) -> None:
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, env=environment
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """Return the CPU time that the process has used so far. It needs Linux."""
        fields = Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_until(self, what: str, probe: Callable[[], T | None], timeout: float = 60) -> T:
        """Poll as `eventually` does, but give up at once if this process ends, and show what it last wrote."""

        def while_alive() -> T | None:
            if self._child.poll() is not None:
                raise ChildProcessError(f"it ended with status {self._child.returncode} before {what}")
            return probe()

        try:
            return eventually(what, while_alive, timeout)
        except (TimeoutError, ChildProcessError) as error:
            error.add_note(f"The end of {self._log}:\n{self.output()[-3000:]}")
            raise

    def interrupt(self) -> int:
        """Send SIGINT, and return the exit status."""
        self._child.send_signal(signal.SIGINT)
        return self.wait()

    def wait(self) -> int:
        """Wait for the process to end, and return its exit status."""
        return self._child.wait(timeout=20)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
