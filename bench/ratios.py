"""Turns rounds of samples into ratios, comparing only what ran with the CPUs placed alike."""

import math
from dataclasses import dataclass
from statistics import median

from contenders import Sample

Round = dict[str, Sample]  # by contender, all taken within moments of each other
FAR = 1.8  # a probe this many times the run's fastest means that the CPUs are far apart


@dataclass
class Ratio:
    nanoseconds: float
    peer: str
    peer_nanoseconds: float
    ratio: float
    low: float
    high: float
    pairs: int


def boundary(rounds: list[Round]) -> float:
    """The probe time that separates near from far."""
    probes = sorted(p for samples in rounds for s in samples.values() for p in s.probes)
    return FAR * probes[len(probes) // 50]


def placement(limit: float, *samples: Sample) -> str | None:
    """None if the probes disagree: a CPU moved, or something else ran."""
    probes = [probe for sample in samples for probe in sample.probes]
    if max(probes) < limit:
        return "near"
    return "far" if min(probes) >= limit and max(probes) < FAR * min(probes) else None


def interval(values: list[float]) -> tuple[float, float]:
    """The sign test's 95% interval of the median; the whole range if there are too few values."""
    ordered = sorted(values)
    count = len(ordered)
    cut = 0
    while sum(math.comb(count, i) for i in range(cut + 2)) / 2**count <= 0.025:
        cut += 1
    return ordered[cut], ordered[-1 - cut]


def compare(
    rounds: list[Round], name: str, peers: list[str], where: str, limit: float
) -> Ratio | None:
    """The median ratio to the best of the peers, which is the one that gives the highest."""
    ratios = []
    for peer in peers:
        pairs = [
            (samples[name].nanoseconds, samples[peer].nanoseconds)
            for samples in rounds
            if placement(limit, samples[name], samples[peer]) == where
        ]
        if not pairs:
            return None
        each = [own / theirs for own, theirs in pairs]
        own_time, their_time = (median(column) for column in zip(*pairs))
        ratios.append(Ratio(own_time, peer, their_time, median(each), *interval(each), len(each)))
    return max(ratios, key=lambda ratio: ratio.ratio, default=None)
