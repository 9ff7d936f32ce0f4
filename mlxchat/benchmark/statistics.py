"""Timing mlxchat beside a peer: alternating runs, and the median of their ratios."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

TABLE_HEADER = "| what | mlxchat | peer | times better | 95% interval |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Comparison:
    name: str
    unit: str  # a rate ends in "/s", and then more is better
    ours: list[float]
    peer: list[float]

    def __str__(self) -> str:
        pairs = zip(self.ours, self.peer, strict=True)
        ratios = [a / b if self.unit.endswith("/s") else b / a for a, b in pairs]
        resample = random.Random(0).choices
        medians = sorted(median(resample(ratios, k=len(ratios))) for _ in range(1000))
        ours, peer = (
            f"{_format_number(median(side))} {self.unit}" for side in (self.ours, self.peer)
        )
        interval = f"{medians[25]:.2f} to {medians[-26]:.2f}" if len(ratios) > 1 else "one run"
        return f"| {self.name} | {ours} | {peer} | {median(ratios):.2f} | {interval} |"


def compare_runs(
    name: str, unit: str, ours: Callable[[], float], peer: Callable[[], float], run_count: int
) -> Comparison:
    comparison = Comparison(name, unit, [], [])
    sides = [(comparison.ours, ours), (comparison.peer, peer)]
    for _ in range(run_count):
        for results, measure in sides:
            results.append(measure())
        sides.reverse()  # the second of a pair runs on a warmer machine
    return comparison


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
