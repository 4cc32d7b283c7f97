"""scripts/check-cards, with no card."""

import re
import tempfile
from pathlib import Path

from .harness import FULL, SOFT, TOP, run, on, uses_tcp

SCRIPT = TOP / "scripts/check-cards"


def report_of(*words, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a $(report)")
        run(SCRIPT, "--no-build", "--pairs", 1, "--output", path, *words, **options)
        return path.read_text()


def on_soft(cards, **options):
    flags = f"--mpirun=-x LD_PRELOAD={SOFT} --bind-to none --mca mpi_yield_when_idle 1"
    return report_of(flags, "soft0", "soft1", env=cards, **options)


@on("soft", when=FULL)
@uses_tcp
def test_an_owner_of_cards_gets_a_report_on_each_transport_that_they_have():
    text = on_soft({"SOFT_CARDS": "e810"})
    passed = re.findall(r"^ok every byte over (\w+)/xyz on (\S+)", text, re.MULTILINE)
    assert passed == [(c, t) for c in ("btl", "mtl") for t in ("auto", "shm,rc", "shm,ud")]
    assert len(re.findall(r"^.tl/xyz +(latency|stream) .* ns modelled", text, re.MULTILINE)) == 32
    assert "e810_0" in text and text.endswith("\n0 failed\n")


@on("soft")
def test_the_report_says_what_failed():
    text = on_soft({"SOFT_CARDS_1": "cx3"}, fails=True)
    assert "FAIL every pair of hosts has a path" in text and "no RDMA fabric" in text
    assert "two or more different hosts" in run(SCRIPT, "--no-build", "a", "b;c", fails=True)
