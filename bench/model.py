"""What the timed model predicts of xyz on ConnectX-7 cards. Nothing here is measured."""

import argparse
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import plot
from prediction import SPEEDS, predict

Row = dict[str, float]

SIZES = [8 << power for power in range(20)]
NODES = [2, 8, 64]


def row_for(program: Path, ports: str, size: int) -> Row:
    rails, gbps = map(int, ports.split("x"))
    rate = size / predict(program, "stream", ports, size)
    return {
        "bytes": size,
        "latency_us": predict(program, "latency", ports, size) / 1000,
        "gb_per_s": rate,
        "of_line_rate": rate * 8 / rails / gbps,
    }


def draw(results: dict[str, list[Row]], path: Path) -> None:
    titles = {"latency_us": "Latency, us", "gb_per_s": "GB/s", "of_line_rate": "Of the line rate"}
    curves = {
        title: {
            f"{ports} Gb/s": ([row["bytes"] for row in rows], [row[key] for row in rows])
            for ports, rows in results.items()
        }
        for key, title in titles.items()
    }
    plot.panels("Modelled, not measured: xyz on ConnectX-7 ports", "Bytes", curves, path)


def whole_nodes(program: Path) -> dict[str, Any]:
    def of(experiment: str, number: int) -> float:
        return predict(program, experiment, "1x200", number)

    results: dict[str, Any] = {
        "first_alltoall_ms": of("alltoall", 3) / 1e6,
        "incast_share": of("incast", 1) / of("incast", 32),
        "broadcast": [
            {"nodes": nodes, "multicast_ns": of("multicast", nodes), "tree_ns": of("tree", nodes)}
            for nodes in NODES
        ],
    }
    print("\nModelled, 200 Gb/s: the first all-to-all of 3 nodes of 128 ranks takes ", end="")
    print(f"{results['first_alltoall_ms']:.2f} ms; 32 senders of 4 KiB get ", end="")
    print(f"{results['incast_share']:.0%} of what one does")
    for row in results["broadcast"]:
        print(
            f"Modelled, 64 B to {row['nodes']} nodes: {row['multicast_ns'] / 1000:.2f} us by "
            f"multicast, {row['tree_ns'] / 1000:.2f} us by a binomial tree"
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench model", description=__doc__)
    add = parser.add_argument
    add("ports", nargs="*", help="a node's, like 2x100 (default: 1x200 and 4x400, and whole nodes)")
    add("--program", type=Path, required=True, help=argparse.SUPPRESS)
    add("--output", type=Path, default=Path("build/bench"), help="folder for JSON and the plot")
    options = parser.parse_args()
    speeds = "|".join(map(str, SPEEDS))
    if not all(re.fullmatch(f"[1-4]x({speeds})", ports) for ports in options.ports):
        parser.error(f"ports are 1 to 4, an x, and one of {speeds.replace('|', ', ')}")

    print("The model's assumptions:", flush=True)
    subprocess.run([str(options.program)], check=True)
    curves = {}
    for ports in options.ports or ["1x200", "4x400"]:
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(row_for, options.program, ports, size) for size in SIZES]
        curves[ports] = [job.result() for job in jobs]
        print(f"\nModelled, {ports} Gb/s:\n    Bytes  Latency, us    GB/s  Of the line rate")
        for row in curves[ports]:
            print("{bytes:9}{latency_us:13.2f}{gb_per_s:8.2f}{of_line_rate:18.1%}".format(**row))
    results = {"ports": curves, **({} if options.ports else whole_nodes(options.program))}
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "model.json").write_text(json.dumps(results, indent=1) + "\n")
    draw(curves, options.output / "model.svg")


if __name__ == "__main__":
    main()
