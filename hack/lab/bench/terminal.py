"""Runs a console in tmux, and reads its screen and what it costs."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

SCREEN_TIMEOUT = 120


class Usage(NamedTuple):
    """Totals since the console started."""

    seconds: float
    cpu_seconds: float
    bytes_written: int


class Terminal:
    """A 160x50 window on a tmux server of its own, whose files are in folder."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self._socket, self._output = folder / "tmux.sock", folder / "output"
        self._output.touch()
        self.started = time.monotonic()
        session = [
            "new-session",
            "-d",
            "-x",
            "160",
            "-y",
            "50",
            "-P",
            "-F",
            "#{pane_pid}",
            "exec " + shlex.join(command),
        ]
        pid = self._tmux(*session, ";", "pipe-pane", "cat >" + shlex.quote(str(self._output)))
        self._process = Path("/proc", pid.strip())

    def close(self) -> None:
        subprocess.run(["tmux", "-S", self._socket, "kill-server"], check=False)
        # A console that is still ending would take CPU from the next.
        deadline = time.monotonic() + 30
        while (self._process / "exe").exists() and time.monotonic() < deadline:
            time.sleep(0.1)

    def wait_for(self, text: str) -> float:
        """Gives the time at which the screen first showed text."""
        deadline = time.monotonic() + SCREEN_TIMEOUT
        while text not in (screen := self._tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the screen did not show {text} in {SCREEN_TIMEOUT} s:\n{screen}")
            time.sleep(0.005)
        return time.monotonic()

    def usage(self) -> Usage:
        # The program's name, in brackets, may hold spaces.
        user, system = (self._process / "stat").read_text().rpartition(")")[2].split()[11:13]
        cpu_seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        return Usage(time.monotonic(), cpu_seconds, self._output.stat().st_size)

    def peak_memory_mib(self) -> float:
        [kib] = re.findall(r"VmHWM:\s+(\d+)", (self._process / "status").read_text())
        return int(kib) / 1024

    def _tmux(self, *arguments: str) -> str:
        return subprocess.check_output(["tmux", "-u", "-f", os.devnull, "-S", self._socket, *arguments], text=True)
