"""95% intervals for what is counted in a sample."""

from math import sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def of_share(hits: int, tries: int) -> tuple[float, float]:
    """Wilson's."""
    middle = hits + Z**2 / 2
    half = Z * sqrt(hits * (tries - hits) / tries + Z**2 / 4)
    return max(0, (middle - half) / (tries + Z**2)), min(1, (middle + half) / (tries + Z**2))


def of_weighted_count(total: float, squares: float, largest: float) -> tuple[float, float]:
    """Fay and Feuer's gamma interval, for a sum of weights. `largest` is of the whole sample, counted or not.

    Its upper end allows for one more hit of that weight. A normal interval is far too narrow when hits are few.
    """
    low = _gamma_quantile(total, squares, -Z) if total else 0
    return low, _gamma_quantile(total + largest, squares + largest**2, Z)


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """By Wilson and Hilferty's cube, which spares `report` a numerical library."""
    spread = variance / (9 * mean**2)
    return mean * max(0, 1 - spread + z * sqrt(spread)) ** 3
