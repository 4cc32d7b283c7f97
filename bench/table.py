"""Prints latency and bandwidth over the installed btl/xyz: the last step of scripts/quickstart."""

import tempfile
from pathlib import Path
from statistics import median

import contenders
from bench import SIZES, label


def main() -> None:
    xyz = contenders.find(None, [], False)[0]
    print(f"\nmpirun {' '.join(xyz.launch[1:])}\n")
    print(f"{'message':>10}{'latency (us)':>16}{'bandwidth (MB/s)':>20}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        job = contenders.Job(xyz, Path(folder), 10, False)
        for size in SIZES:
            latency, stream = (
                median(job.measure(kind, size).nanoseconds for _ in range(5))
                for kind in ("latency", "stream")
            )
            print(f"{label(('', size)):>10}{latency / 1000:16.2f}{size / stream * 1000:20.0f}")
        job.close()


if __name__ == "__main__":
    main()
