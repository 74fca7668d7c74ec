"""Prints measurements as medians with their spread, and keeps count of missed targets."""

from collections.abc import Sequence
from statistics import median


class Figures:
    def __init__(self) -> None:
        self.missed = 0

    def show(self, name: str, values: Sequence[float], unit: str) -> float:
        spread = f"({min(values):.4g} to {max(values):.4g}, n={len(values)})" if len(values) > 1 else ""
        print(f"{name:<64}{median(values):>9.4g} {unit:<9}{spread}", flush=True)
        return median(values)

    def check(self, name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
        holds = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        self.missed += not holds
        target = f"at most {at_most:g}" if at_least is None else f"at least {at_least:g}"
        print(f"  {name:<62}{value:>9.3g}   {target}: {'met' if holds else 'MISSED'}", flush=True)
