"""Measures what peers cost one engine, for each transport, on the software device."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import plot

Row = dict[str, float]
Results = dict[str, list[Row]]

MIB = 1 << 20
RC_MOST = 1024  # its buffers grow with its peers, until the budget refuses more
TRANSPORTS = ["srq", "rc", "xrc", "ud"]
FIGURES = {
    "queue_pairs": ("Queue pairs", 1),
    "pinned": ("Pinned MiB", MIB),
    "resident": ("Resident MiB", MIB),
    "start_ms": ("Start, ms", 1),
    "talk_ms": ("First messages, ms", 1),
    "idle_ns": ("Idle poll, ns", 1),
}


def measure(program: Path, transport: str, counts: list[int]) -> list[Row]:
    counts = [count for count in counts if transport != "rc" or count <= RC_MOST]
    with tempfile.TemporaryDirectory() as folder:
        env = {key: value for key, value in os.environ.items() if not key.startswith("SOFT_")}
        env["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # or freed blocks count as in use
        words = [str(program), transport, *map(str, counts)]
        output = (
            subprocess.check_output(words, env={**env, "SCALE_FOLDER": folder}) if counts else b""
        )
    return [json.loads(line) for line in output.splitlines()]


def draw(results: Results, path: Path) -> None:
    curves = {
        title: {
            name: ([row["peers"] for row in rows], [row[key] / unit for row in rows])
            for name, rows in results.items()
        }
        for key, (title, unit) in FIGURES.items()
    }
    plot.panels("What peers cost one engine (software device)", "Peers", curves, path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench scale", description=__doc__)
    add = parser.add_argument
    add(
        "peers",
        nargs="*",
        type=int,
        default=[256, 1024, 4096, 16384],
        help="up to 4 multiples of 64",
    )
    add("--program", type=Path, required=True, help=argparse.SUPPRESS)
    add("--output", type=Path, default=Path("build/bench"), help="folder for JSON and the plot")
    options = parser.parse_args()

    try:
        results = {name: measure(options.program, name, options.peers) for name in TRANSPORTS}
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from error
    titles = [title for title, _ in FIGURES.values()]
    print(f"{'':5}{'Peers':>7}  {'  '.join(titles)}  Heap per peer")
    for name, series in results.items():
        for row in series:
            cells = [f"{row[key] / unit:{len(title)}.1f}" for key, (title, unit) in FIGURES.items()]
            print(
                f"{name:5}{row['peers']:7}  {'  '.join(cells)}  {row['heap_for_peers'] / row['peers']:13.0f}"
            )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "scale.json").write_text(json.dumps(results, indent=1) + "\n")
    draw(results, options.output / "scale.svg")


if __name__ == "__main__":
    main()
