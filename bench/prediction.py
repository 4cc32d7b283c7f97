"""One figure of the timed model."""

import subprocess
from pathlib import Path

SPEEDS = [25, 50, 56, 100, 200, 400]


def predict(program: Path, experiment: str, ports: str, number: int) -> float:
    """In nanoseconds. `ports` is like 4x400."""
    words = [str(program), experiment, *ports.split("x"), str(number)]
    return float(subprocess.check_output(words, env={}))  # a fabric of its own, with no faults
