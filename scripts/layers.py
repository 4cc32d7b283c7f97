"""Proves from the objects' symbols that no folder calls upward, and that no circle of calls has
more than three files. Its argument is a build's folder of objects."""

import re
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
VERBS = "engine/transport/verbs"
LARGEST_CIRCLE = 3

# A folder may call itself and those of lower layers. Those of one layer know nothing of each other.
LAYERS = [
    ["engine/base"],
    ["engine/observe"],
    ["engine/core"],
    [f"{VERBS}/device"],
    [f"{VERBS}/connect", f"{VERBS}/reliable"],
    [f"{VERBS}/endpoint"],
    [f"{VERBS}/rdma"],
    [
        VERBS,
        "engine/transport/shm",
        "engine/transport/self",
        "engine/protocol/tagged",
        "engine/protocol/rma",
        "engine/protocol/broadcast",
    ],
    ["engine"],
    ["common_xyz"],
    ["btl_xyz", "coll_xyz", "mtl_xyz", "osc_xyz", "tools"],
]
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}

Graph = dict[str, set[str]]


def files(objects: Path) -> dict[str, Path]:
    """Each object, by its folder and source. A workaround counts to the library that it is in."""
    found = {}
    for path in [*objects.rglob(".libs/*.o"), *objects.glob("tools/*.o")]:
        library, _, stem = path.stem.rpartition("-")
        folder = str(path.parent.relative_to(objects)).removesuffix("/.libs")
        if (TOP / folder / f"{stem}.c").exists():
            owner = re.search(r"mca_(\w+_xyz)_la", library)
            found[f"{owner[1] if owner else folder}/{stem}.c"] = path
    return found


def calls(objects: dict[str, Path]) -> Graph:
    """Tables of functions count as calls too; plain variables do not."""
    defined: dict[str, list[str]] = {}
    needed: Graph = {name: set() for name in objects}
    for name, path in objects.items():
        for line in subprocess.check_output(["nm", "-gP", path], text=True).splitlines():
            symbol, kind = line.split()[:2]
            if kind == "U":
                needed[name].add(symbol)
            elif kind in "TD" and not symbol.endswith("_component"):
                defined.setdefault(symbol, []).append(name)

    def home(symbol: str, user: str) -> str:
        return min(defined[symbol], key=lambda name: Path(name).parent != Path(user).parent)

    return {name: {home(s, name) for s in needed[name] if s in defined} for name in objects}


def may_call(caller: str, callee: str) -> bool:
    ours, theirs = str(Path(caller).parent), str(Path(callee).parent)
    is_private = theirs.startswith(VERBS) and ours.startswith("engine/") and VERBS not in ours
    return ours == theirs or (LEVEL[theirs] < LEVEL[ours] and not is_private)


def reach(graph: Graph, start: str) -> set[str]:
    seen, todo = {start}, [start]
    while todo:
        new = graph[todo.pop()] - seen
        seen |= new
        todo += new
    return seen


def circles(graph: Graph) -> set[frozenset[str]]:
    reached = {name: reach(graph, name) for name in graph}
    return {frozenset(other for other in reached[name] if name in reached[other]) for name in graph}


def stray_includes() -> list[str]:
    sources = [path for folder in ("*_xyz", "tools") for path in TOP.glob(f"{folder}/**/*.[ch]")]
    return [
        f"{path.relative_to(TOP)} includes {header}, and not only engine/xyz.h"
        for path in sources
        for header in re.findall(r'#include "(engine/(?!xyz\.h).*)"', path.read_text())
    ]


def main() -> None:
    graph = calls(files(Path(sys.argv[1])))
    faults = [f"no object of {f}" for f in LEVEL if not any(n.startswith(f) for n in graph)]
    faults += [f"{a} calls up to {b}" for a in graph for b in graph[a] if not may_call(a, b)]
    faults += [f"a circle: {sorted(c)}" for c in circles(graph) if len(c) > LARGEST_CIRCLE]
    sys.exit("\n".join(faults + stray_includes()) or None)


if __name__ == "__main__":
    main()
