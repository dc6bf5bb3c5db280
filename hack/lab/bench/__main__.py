"""Fills the lab with pods, runs k9s and ballast in turn, and prints their figures as a Markdown table."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from . import pods
from .measure import measure
from .terminal import Terminal

Runs = list[dict[str, float]]


def consoles(ballast: Path, home: Path) -> dict[str, list[str]]:
    """Gives the commands of one round, which keep all their files in home."""
    # Otherwise k9s asks the internet for its latest version.
    (home / "config.yaml").write_text("k9s:\n  skipLatestRevCheck: true\n")
    env = ["env", f"HOME={home}", f"K9S_CONFIG_DIR={home}", f"K9S_LOGS_DIR={home}"]
    env += [f"XDG_{kind}_HOME={home / kind.lower()}" for kind in ("CACHE", "CONFIG", "DATA", "STATE")]
    console = [*env, str(ballast), "--all-namespaces", "--view", "roles"]
    return {
        "k9s": [*env, "k9s", "--all-namespaces", "--command", "pods", "--readonly", "--splashless"],
        "ballast, empty state folder": console,
        "ballast, from the mirror": console,  # The run before it wrote the mirror.
    }


def print_table(results: dict[str, Runs]) -> None:
    print("| | " + " | ".join(results) + " | Worst ballast run against best k9s run |")
    print("|---" * (len(results) + 2) + "|")
    for figure in results["k9s"][0]:
        theirs, *ours = columns = [[run[figure] for run in runs] for runs in results.values()]
        cells = [", ".join(f"{value:.0f}" if value >= 10 else f"{value:.2g}" for value in column) for column in columns]
        worst = max(max(column) for column in ours)
        ratio = f"{min(theirs) / worst:.1f}x" if worst else ""
        print("| " + " | ".join([figure, *cells, ratio]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="lab bench", description=__doc__)
    parser.add_argument("ballast", type=Path, help="the program to measure")
    parser.add_argument("--pods", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.ballast.is_file():
        parser.error(f"{arguments.ballast} is not a file: run `make build`")
    if arguments.pods < 1 or arguments.rounds < 1:
        parser.error("--pods and --rounds must be 1 or more")

    print(f"Creating {arguments.pods} pods", file=sys.stderr)
    pods.fill(arguments.pods)
    results: dict[str, Runs] = {}
    for number in range(1, arguments.rounds + 1):
        with tempfile.TemporaryDirectory() as home:
            for name, command in consoles(arguments.ballast.resolve(), Path(home)).items():
                print(f"Round {number}: {name}", file=sys.stderr)
                with closing(Terminal(command, Path(tempfile.mkdtemp(dir=home)))) as terminal:
                    results.setdefault(name, []).append(measure(terminal, arguments.pods))
    print_table(results)


if __name__ == "__main__":
    main()
