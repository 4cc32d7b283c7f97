"""What peers cost one engine. Times are left to the benchmark."""

import json
import tempfile
from pathlib import Path

from .harness import FULL, TOP, run, on


@on("soft")
def test_memory_stays_flat_as_peers_grow():
    counts = [256, 4096, 16384] if FULL else [256, 1024]
    with tempfile.TemporaryDirectory() as output:
        run(TOP / "scripts/bench", "scale", "--output", output, *counts, seconds=900)
        results = json.loads(Path(output, "scale.json").read_text())
        assert Path(output, "scale.svg").read_text().count("Queue pairs") == 1
    for transport, pairs in ("srq", counts), ("xrc", [n // 64 for n in counts]), ("ud", [1] * 3):
        rows = results[transport]
        assert [row["queue_pairs"] for row in rows] == pairs[: len(counts)]
        assert len({(row["pinned"], row["receives_at_start"]) for row in rows}) == 1
        assert all(0 < row["receives"] <= row["receives_at_start"] for row in rows)
        assert all((row["lookups_at_start"], row["lookups"]) == (0, row["peers"]) for row in rows)
        assert rows[-1]["heap_at_start"] - rows[0]["heap_at_start"] <= 16 * (counts[-1] - counts[0])
    assert all(row["heap_for_peers"] <= 256 * row["peers"] for row in results["ud"])
