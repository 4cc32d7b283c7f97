"""Counts the instructions of an 8-byte MPI_Send, and of an MPI_Recv whose message has arrived, over
the RDMA device and leaving out the verbs library. With --soft, also the work requests and the
copies of a streamed message."""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import contenders
from contenders import ENVIRONMENT, Contender

ROUNDS = 512  # as in instructions.c
STREAMED = 40 * 64  # as in stream.c
SIZES = [8, 4096, 32768, 262144]
VERBS = re.compile(r"libibverbs|-rdmav\d+\.so|libmlx\d|libefa|libsoft")
CALLGRIND = """[ "$OMPI_COMM_WORLD_RANK" != 0 ] || exec valgrind -q --tool=callgrind \
    --instr-atstart=no --collect-atstart=no --compress-strings=no --compress-pos=no \
    --separate-callers=1 --callgrind-out-file="$0" "$@"; exec "$@" """


def costs(dump: str) -> Counter[str]:
    """Libraries' instructions by function, less the verbs library's and those of what it calls."""
    own: Counter[str] = Counter()
    library = function = callee = ""
    is_call = False
    for line in dump.splitlines():
        key, _, value = line.partition("=")
        if key == "ob":
            library = value
        elif key == "fn":
            function = value
        elif key == "cob":
            callee = value
        elif key == "cfn":
            target = value
        elif key == "calls":
            is_call = True
        elif line[:1].isdigit():
            count = int((line.split() + ["0"])[1])
            if ".so" in library and not VERBS.search(library) and not is_call:
                own[function] += count
            elif VERBS.search(library) and is_call and not VERBS.search(callee or library):
                own[target] -= count
            if is_call:
                is_call, callee = False, ""
    return own


def run(command: list[str], **settings: str) -> str:
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as fabric:
        settings.update(LD_BIND_NOW="1", HWLOC_COMPONENTS="-x86", SOFT_FABRIC=fabric.name)
        return subprocess.check_output(
            command,
            env={"SOFT_CARDS": "cx7:needs_relaxed=0", **ENVIRONMENT, **settings},
            text=True,
        )


def count(contender: Contender, program: Path) -> list[Counter[str]]:
    replies, dumps = program.with_name("replies"), program.with_name("dump")
    replies.write_bytes(bytes(64))
    command = [*contender.launch, "sh", "-c", CALLGRIND, str(dumps), str(program), str(replies)]
    run(command, OMPI_MCA_btl_xyz_progress="off")  # or the helper would do part of it, uncounted
    return [costs(Path(f"{dumps}.{part}").read_text()) for part in (1, 2)]


def stream_costs(contender: Contender, program: Path, size: int) -> dict[str, float]:
    """Per message, of both ranks together."""
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*contender.launch, str(program), str(size)]
        output = run(command, SOFT_LOG=log.name, UCX_BUILTIN_MEMCPY_MIN="inf")  # so UCX calls it
        counts = [json.loads(line) for line in log]
    totals = {key: sum(each[key] for each in counts) for key in ("requests", "signalled")}
    totals["copied"] = int(output.split()[-1])
    return {key: total / STREAMED for key, total in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench instructions", description=__doc__)
    add = parser.add_argument
    add("--prefix", type=Path, help="where xyz is installed (default: a fresh build)")
    add("--only", default="", help="only the contenders whose names have this in them")
    add("--peer", type=Path, action="append", default=[], help="another Open MPI, with its UCX")
    add("--soft", type=Path, help="on the software device; give the path of libsoft.so")
    add("--profile", action="store_true", help="list the functions too")
    add("--output", type=Path, default=Path("build/bench"), help="folder for JSON")
    options = parser.parse_args()

    everyone = [
        c for c in contenders.find(options.prefix, options.peer, True) if options.only in c.name
    ]
    for each in everyone if options.soft else []:
        each.launch += ["-x", f"LD_PRELOAD={options.soft.resolve()}"]
    document: dict[str, dict[str, object]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for each in everyone:
            program = contenders.compile_for(each, Path(folder), Path(__file__).with_suffix(".c"))
            parts = count(each, program)
            send, receive = (round(part.total() / ROUNDS) for part in parts)
            document[each.name] = {"send": send, "receive": receive}
            print(f"{each.name}: send {send}, receive {receive}, together {send + receive}")
            for title, part in zip(("send", "receive"), parts if options.profile else []):
                for function, cost in part.most_common(20):
                    print(f"  {title:8}{cost / ROUNDS:6.1f}  {function}")
            program = contenders.compile_for(
                each, Path(folder), Path(__file__).with_name("stream.c")
            )
            for size in SIZES if options.soft and not options.profile else []:
                document[each.name][f"stream {size}"] = row = stream_costs(each, program, size)
                print(
                    f"  stream of {size:6} B: {row['requests']:5.2f} work requests, "
                    f"{row['signalled']:5.2f} signalled, {row['copied']:7.0f} bytes copied"
                )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "instructions.json").write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
