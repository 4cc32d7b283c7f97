"""Measures xyz against every MPI transport on this machine, interleaved, and prints ratios.
`scripts/bench scale`, `applications`, `senders` and `instructions` measure other things; each has --help."""

import argparse
import json
import random
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median

import contenders

from contenders import Contender, Job
from ratios import PLACEMENTS, Ratio, Round, compare, placement

Figure = tuple[str, int]
Results = dict[Figure, list[Round]]

SIZES = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 4 << 20]
DICE = random.Random(1)  # sizes that suit no buffer: one from each factor of 4 or 5, up to 4 MiB
DRAWN = [
    8,
    *(DICE.randrange(int(12 * 4.13**step), int(12 * 4.13 ** (step + 1))) for step in range(9)),
]
CALLS = [
    (call, size)
    for call in ("put", "get", "accumulate", "fence")
    for size in (8, 4 << 10, 64 << 10, 1 << 20)
]
SETS: dict[str, list[Figure]] = {
    "touched": [(f"{kind}-touched", size) for kind in ("latency", "exchange") for size in DRAWN],
    "grid": [(kind, size) for kind in ("latency", "stream") for size in SIZES],
    "patterns": [("face", 8 << 10), ("face", 72 << 10)]
    + [(f"{kind}-touched", size) for kind in ("probed", "persistent") for size in (8, 3000)],
    "created": [(f"rma-{call}", size) for call, size in [*CALLS, ("fetch", 8)]],
    "allocated": [(f"rma-{call}-allocated", size) for call, size in [*CALLS, ("fetch", 8)]],
    "overlap": [("peer-waits", 1 << 20), ("peer-computes", 1 << 20)],
    "other": [("strided", 1 << 20), ("strided-blocks", 1 << 20), ("threaded", 8)],
    "collectives": [
        (kind, size)
        for kind in ("allreduce", "bcast", "alltoall")
        for size in (8, 8 << 10, 1 << 20)
    ],
    "depth": [(kind, depth) for kind in ("posted", "unexpected") for depth in (10, 10000)],
}
ROUNDS_PER_LAUNCH = 3  # a launch fixes where memory lies, so many launches are sampled


def label(figure: Figure) -> str:
    kind, size = figure
    if figure in SETS["depth"]:
        return f"{kind} {size}"
    power = min(((size & -size).bit_length() - 1) // 10, 2)
    return f"{kind} {size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def run_launch(everyone: list[Contender], folder: Path, time: int, results: Results) -> None:
    for threads in False, True:
        figures = [figure for figure in results if (figure[0] == "threaded") == threads]
        jobs = [Job(contender, folder, time, threads) for contender in everyone if figures]
        for _ in range(ROUNDS_PER_LAUNCH):
            for figure in figures:
                random.shuffle(jobs)
                results[figure].append({job.name: job.measure(*figure) for job in jobs})
        for job in jobs:
            job.close()


def comparisons(everyone: list[Contender]) -> dict[str, tuple[str, list[str]]]:
    """The BTL is held against Open MPI's own transports, and the MTL against everything."""
    peers = [each.name for each in everyone if each.family != "xyz"]
    stock = [each.name for each in everyone if each.family == "stock"] or peers
    return {
        f"{name} against {', '.join(rivals)}": (name, rivals)
        for name, rivals in (("btl/xyz", stock), ("mtl/xyz", peers))
        if rivals
    }


def summarize(
    everyone: list[Contender], results: Results, where: str, least: int
) -> dict[str, dict[str, Ratio]]:
    """For each comparison, the figures that have enough pairs in that placement."""
    return {
        title: {
            label(figure): ratio
            for figure, rounds in results.items()
            if (ratio := compare(rounds, name, peers, where)) and ratio.pairs >= least
        }
        for title, (name, peers) in comparisons(everyone).items()
    }


def means(points: dict[str, Ratio]) -> dict[str, float]:
    return {
        name: geometric_mean(points[label(figure)].ratio for figure in SETS[name])
        for name in ("touched", "grid", "patterns", "created", "allocated")
        if all(label(figure) in points for figure in SETS[name])
    }


def show(title: str, points: dict[str, Ratio]) -> None:
    print(f"\n{title}\n{'':32}{'xyz ns':>10}{'peer ns':>10}  ratio  interval    pairs  best peer")
    for name, p in points.items():
        print(
            f"{name:32}{p.time:10.0f}{p.peer_time:10.0f}  {p.ratio:5.2f}  "
            f"{p.low:4.2f}-{p.high:4.2f}  {p.pairs:6}  {p.peer}{'  SLOWER' if p.low > 1 else ''}"
        )
    for name, mean in means(points).items():
        print(f"{'mean of ' + name:52}  {mean:5.2f}")
    for kind in "posted", "unexpected":
        if f"{kind} 10" in points and f"{kind} 10000" in points:
            growth = points[f"{kind} 10000"].time / points[f"{kind} 10"].time
            print(f"{kind + ' 10000 over 10':52}  {growth:5.2f}")


def report(everyone: list[Contender], results: Results, least: int, output: Path) -> None:
    rounds = [samples for each in results.values() for samples in each]
    document: dict[str, object] = {"contenders": [each.name for each in everyone]}
    document["cpu"] = cpu = contenders.describe_cpu()
    print(cpu)
    output.mkdir(parents=True, exist_ok=True)
    for where in PLACEMENTS:
        series = summarize(everyone, results, where, least)
        if not all(series.values()):
            continue
        line = median(s.probes[0] for r in rounds for s in r.values() if placement(s) == where)
        for title, points in series.items():
            show(f"{title}; CPUs {where} ({line:.0f} ns per cache line)", points)
        document[where] = {
            "cache_line_nanoseconds": line,
            "comparisons": {
                title: {
                    "means": means(points),
                    "figures": {k: asdict(p) for k, p in points.items()},
                }
                for title, points in series.items()
            },
        }
        grid = [label(figure) for figure in SETS["touched"] + SETS["grid"]]
        on_grid = {t: {k: p[k] for k in grid if k in p} for t, p in series.items()}
        import plot  # here, since quickstart and check-cards use this file without matplotlib

        plot.ratios(on_grid, output / f"{where}.svg")
    (output / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nJSON and plots are in {output}")


def read_figures(words: list[str]) -> list[Figure]:
    kinds = {"stream-touched"} | {kind for figures in SETS.values() for kind, _ in figures}
    figures = []
    for word in words:
        kind, _, size = word.partition(":")
        if word in SETS:
            figures += SETS[word]
        elif kind in kinds and size.isdecimal() and 0 < int(size) <= SIZES[-1]:
            figures.append((kind, int(size)))
        else:
            raise SystemExit(
                f"bench: {word!r} is neither a set ({', '.join(SETS)}) nor KIND:BYTES with up to "
                f"{SIZES[-1]} bytes and one of the kinds {', '.join(sorted(kinds))}."
            )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("figures", nargs="*", default=list(SETS), help=f"{', '.join(SETS)} or KIND:BYTES")
    add("--prefix", type=Path, help="where xyz is installed (default: a fresh build)")
    add("--peer", type=Path, action="append", default=[], help="the prefix of another MPI")
    add("--pairs", type=int, default=15, help="paired rounds that each ratio needs (15)")
    add("--placement", choices=PLACEMENTS, action="append", help="go on until this one has them")
    add("--milliseconds", type=int, default=6, help="length of one round (6)")
    add("--verbs", action="store_true", help="use the RDMA device instead of shared memory")
    add("--output", type=Path, default=Path("build/bench"), help="folder for JSON and plots")
    options = parser.parse_args()

    results: Results = {figure: [] for figure in read_figures(options.figures)}
    everyone = contenders.find(options.prefix, options.peer, options.verbs)
    if not comparisons(everyone):
        raise SystemExit("bench: no peer is installed to compare with.")
    pending = results
    with tempfile.TemporaryDirectory() as folder:
        for launch in range(1, 3 * options.pairs + 1):
            print(f"launch {launch}: {len(pending)} figures need more rounds", file=sys.stderr)
            run_launch(everyone, Path(folder), options.milliseconds, pending)
            lacking = [
                {f: r for f, r in results.items() if any(label(f) not in p for p in series)}
                for where in options.placement or PLACEMENTS
                for series in [summarize(everyone, results, where, options.pairs).values()]
            ]
            in_any = {figure: rounds for each in lacking for figure, rounds in each.items()}
            pending = in_any if options.placement else min(lacking, key=len)
            if not pending:
                break
    report(everyone, results, options.pairs, options.output)
    if pending:
        raise SystemExit(f"bench: too noisy for {', '.join(map(label, pending))}.")


if __name__ == "__main__":
    main()
