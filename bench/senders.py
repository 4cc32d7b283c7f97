"""Measures how evenly one slow rank serves many senders: the least share over the greatest."""

import argparse
import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import contenders

SENDERS = [24, 64]
LATE_BYTES = [64, 8000]


def evenness(contender: contenders.Contender, program: Path, senders: int, *words: int) -> float:
    launch = list(contender.launch)
    launch[launch.index("-n") + 1] = str(senders + 1)
    launch[launch.index("--bind-to") + 1] = "none"
    command = [*launch, "--oversubscribe", str(program), *map(str, words)]
    output = subprocess.check_output(command, env=contenders.ENVIRONMENT, text=True)
    served = list(map(int, re.findall(r"^served (\d+)", output, re.MULTILINE)))
    return min(served) / max(served)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench senders", description=__doc__)
    add = parser.add_argument
    add("--prefix", type=Path, help="where xyz is installed (default: a fresh build)")
    add("--rounds", type=int, default=3, help="runs for each figure (3)")
    add("--seconds", type=int, default=5, help="length of one run (5)")
    add("--output", help=argparse.SUPPRESS)
    options = parser.parse_args()

    everyone = [e for e in contenders.find(options.prefix, [], False) if e.family != "other"]
    print("senders  late one's bytes  transport      median  range")
    with tempfile.TemporaryDirectory() as folder:
        for senders, late, each in itertools.product(SENDERS, LATE_BYTES, everyone):
            source = Path(__file__).with_suffix(".c")
            program = contenders.compile_for(each, Path(folder), source)
            runs = [
                evenness(each, program, senders, late, options.seconds)
                for _ in range(options.rounds)
            ]
            print(
                f"{senders:7}  {late:16}  {each.name:14} {median(runs):6.2f}  "
                f"{min(runs):.2f}-{max(runs):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
