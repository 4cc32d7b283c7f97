"""What the timed model says of xyz. It runs in virtual time, so its figures repeat exactly."""

import functools
import json
import tempfile
from pathlib import Path

from .harness import TOP, run, on


def results(*words):
    with tempfile.TemporaryDirectory() as output:
        run(TOP / "scripts/bench", "model", "--output", output, *words)
        assert "Modelled" in Path(output, "model.svg").read_text()
        return json.loads(Path(output, "model.json").read_text())


@functools.cache
def everything():
    return results()


@on("unit", [("1x200", 32 << 10), ("4x400", 1 << 20)])
def test_a_modelled_stream_fills_the_ports(case):
    ports, least = case
    rows = everything()["ports"][ports]
    assert [row["bytes"] for row in rows] == [8 << power for power in range(20)]
    assert all(0.9 <= row["of_line_rate"] <= 1 for row in rows if row["bytes"] >= least)
    assert all(a["of_line_rate"] <= b["of_line_rate"] for a, b in zip(rows, rows[1:]))


@on("unit")
def test_modelled_full_nodes_start_at_once_and_32_senders_lose_little():
    assert everything()["first_alltoall_ms"] <= 2000 and everything()["incast_share"] >= 0.8


@on("unit")
def test_a_modelled_broadcast_is_sent_once_and_beats_a_tree():
    rows = everything()["broadcast"]  # the model itself fails if the root's port sends more
    assert [row["nodes"] for row in rows] == [2, 8, 64]
    assert all(row["multicast_ns"] < row["tree_ns"] for row in rows[1:])


@on("unit")
def test_the_model_repeats_exactly():
    assert results("1x200")["ports"]["1x200"] == everything()["ports"]["1x200"]
