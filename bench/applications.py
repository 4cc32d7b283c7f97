"""Times applications on two ranks over xyz and over the peers that can run them."""

import argparse
import json
import random
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path

import contenders
from programs import PROGRAMS, Numbers, Program
from ratios import ratio_of


def run_rounds(
    program: Program, everyone: list[contenders.Contender], rounds: int
) -> dict[str, list[Numbers]]:
    times: dict[str, list[Numbers]] = {each.name: [] for each in everyone}
    with tempfile.TemporaryDirectory() as folder:
        program.prepare(Path(folder))
        for _ in range(rounds):
            for each in random.sample(everyone, len(everyone)):
                command = each.launch + program.command
                subprocess.run(
                    command, cwd=folder, env=contenders.ENVIRONMENT, check=True, capture_output=True
                )
                results, figures = program.read(Path(folder))
                if results.get("Failed") or not results.get("Success", 1):
                    raise SystemExit(f"bench: the results over {each.name} are wrong.")
                times[each.name].append(figures)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench applications", description=__doc__)
    add = parser.add_argument
    add("--only", choices=list(PROGRAMS), action="append", help="one application (default: all)")
    add("--prefix", type=Path, help="where xyz is installed (default: a fresh build)")
    add("--pairs", type=int, default=15, help="rounds (15)")
    add("--output", type=Path, default=Path("build/bench"), help="folder for JSON")
    options = parser.parse_args()

    prefix = options.prefix and options.prefix.resolve()
    everyone = [each for each in contenders.find(prefix, [], False) if "MPICH" not in each.name]
    document = {}
    print(f"{'':46}{'xyz':>8}{'peer':>8}  ratio  interval")
    for name in options.only or PROGRAMS:
        times = run_rounds(PROGRAMS[name], everyone, options.pairs)
        for figure in times["btl/xyz"][0]:
            for own in "btl/xyz", "mtl/xyz":
                for peer in (each.name for each in everyone if each.family != "xyz"):
                    p = ratio_of(
                        peer, [(a[figure], b[figure]) for a, b in zip(times[own], times[peer])]
                    )
                    document[f"{figure}: {own} against {peer}"] = asdict(p)
                    print(
                        f"{figure:24}{own:9}{peer:13}{p.time:8.3f}{p.peer_time:8.3f}  "
                        f"{p.ratio:5.2f}  {p.low:4.2f}-{p.high:4.2f}{'  SLOWER' if p.low > 1 else ''}"
                    )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "applications.json").write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
