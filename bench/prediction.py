"""One figure of the timed model."""

import subprocess
from pathlib import Path

SPEEDS = [25, 50, 56, 100, 200, 400]


def predict(program: Path, experiment: str, ports: str, number: int) -> float:
    """In nanoseconds. `ports` is like 4x400."""
    words = [str(program), experiment, *ports.split("x"), str(number)]
    clean: dict[str, str] = {}  # so that it has a fabric of its own, with no faults
    return float(subprocess.check_output(words, env=clean))
