"""One run of one console."""

import random
import secrets
import statistics
import time

from kubeapi import Client

from . import pods
from .terminal import Terminal, Usage

SETTLE_SECONDS = 8
WINDOW_SECONDS = 10
UPDATES_PER_SECOND = 50
CREATIONS = 7


def rates(before: Usage, after: Usage) -> tuple[float, float]:
    """Gives CPU in percent of one core, and bytes a second to the terminal."""
    seconds = after.seconds - before.seconds
    return 100 * (after.cpu_seconds - before.cpu_seconds) / seconds, (
        after.bytes_written - before.bytes_written
    ) / seconds


def update_pods(api: Client, count: int) -> None:
    chooser = random.Random(0)  # Every console gets the same updates.
    due = time.monotonic()
    for _ in range(UPDATES_PER_SECOND * WINDOW_SECONDS):
        pod = pods.name(chooser.randrange(count))
        api.patch(f"{pods.PATH}/{pod}", {"metadata": {"labels": {"update": secrets.token_hex(8)}}})
        due += 1 / UPDATES_PER_SECOND
        time.sleep(max(due - time.monotonic(), 0))


def change_to_screen(api: Client, terminal: Terminal) -> float:
    # The pause keeps the creations out of step with a console that redraws on a timer.
    time.sleep(random.random())
    pod = f"a{secrets.token_hex(3)}-0"  # It sorts to the top.
    pods.create(api, pod)
    created = time.monotonic()
    shown = terminal.wait_for(pod)
    api.delete(f"{pods.PATH}/{pod}")
    return shown - created


def measure(terminal: Terminal, count: int) -> dict[str, float]:
    first_rows = terminal.wait_for(pods.name(0)) - terminal.started
    time.sleep(SETTLE_SECONDS)
    api = Client()
    settled = terminal.usage()
    time.sleep(WINDOW_SECONDS)
    idled = terminal.usage()
    update_pods(api, count)
    idle_cpu, idle_bytes = rates(settled, idled)
    busy_cpu, busy_bytes = rates(idled, terminal.usage())
    delay = statistics.median(change_to_screen(api, terminal) for _ in range(CREATIONS))
    return {
        "First rows, s": first_rows,
        "Change to screen, ms": 1000 * delay,
        "Peak memory, MiB": terminal.peak_memory_mib(),
        "CPU, idle, %": idle_cpu,
        f"CPU, {UPDATES_PER_SECOND} updates a second, %": busy_cpu,
        "Bytes a second to the terminal, idle": idle_bytes,
        "The same, under those updates": busy_bytes,
    }
