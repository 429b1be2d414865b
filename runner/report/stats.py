"""Estimates and intervals that hold with few repetitions. docs/metrics.md gives the method and its measured rates."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

Sample = Sequence[float]
Pairs = Sequence[tuple[Sample, Sample]]  # per task: the arm's values and the baseline's
Verdict = Literal["lower", "higher", "equivalent", "inconclusive"]
EQUIVALENT_WITHIN = 0.10
_Z_95, _Z_POWER_80 = 1.959964, 0.841621
_MOST_REPETITIONS = 1000


class Estimate(NamedTuple):
    change: float | None
    interval: tuple[float, float] | None = None
    method: str = "none"  # or "within tasks", or "paired across tasks"

    @property
    def verdict(self) -> Verdict:
        if self.interval is None:
            return "inconclusive"
        low, high = self.interval
        if high < 0 or low > 0:
            return "lower" if high < 0 else "higher"
        return "equivalent" if low >= -EQUIVALENT_WITHIN and high <= EQUIVALENT_WITHIN else "inconclusive"


def quantile(ordered: Sample, share: float) -> float:
    position = share * (len(ordered) - 1)
    below = int(position)
    return (
        ordered[below]
        if below == position
        else ordered[below] + (ordered[below + 1] - ordered[below]) * (position - below)
    )


def median(values: Sample) -> float:
    return quantile(sorted(values), 0.5)


def mean(values: Sample) -> float:
    return math.fsum(values) / len(values)


def median_change(pairs: Pairs) -> float | None:
    medians = [(median(arm), median(baseline)) for arm, baseline in pairs]
    if not medians or not all(baseline for _, baseline in medians):
        return None
    return mean([arm / baseline - 1 for arm, baseline in medians])


def wilson(passed: int, graded: int) -> tuple[float, float]:
    centre = passed + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(passed * (graded - passed) / graded + _Z_95**2 / 4)
    return max((centre - spread) / (graded + _Z_95**2), 0), min((centre + spread) / (graded + _Z_95**2), 1)


def estimate(pairs: Pairs, geometric: bool, alpha: float = 0.05) -> Estimate:
    """The ratio of the arm to the baseline, less one, with every task weighted equally."""
    if not pairs:
        return Estimate(None)
    geometric = geometric and all(min(arm) > 0 and min(baseline) > 0 for arm, baseline in pairs)
    arms, baselines = (
        [list(map(math.log, pair[side])) if geometric else pair[side] for pair in pairs] for side in (0, 1)
    )
    tasks, arm_means, baseline_means = len(pairs), list(map(mean, arms)), list(map(mean, baselines))
    arm, baseline = mean(arm_means), mean(baseline_means)
    if not geometric and not baseline:
        return Estimate(None)
    ratio = math.exp(arm - baseline) if geometric else arm / baseline
    spare = [sum(map(len, side)) - tasks for side in (arms, baselines)]
    if min(spare) >= max(2, tasks / 2):
        method, covariance = "within tasks", 0.0
        ours, theirs = _shares_of_variance(arms), _shares_of_variance(baselines)
        arm_variance, baseline_variance = (math.fsum(part for part, _ in side) for side in (ours, theirs))
        weight = 1 if geometric else ratio**2
        freedom = _satterthwaite(ours + [(part * weight, degrees) for part, degrees in theirs]) or min(spare)
    elif tasks >= 3:
        method, freedom = "paired across tasks", tasks - 1
        arm_variance = _covariance(arm_means, arm_means) / tasks
        baseline_variance = _covariance(baseline_means, baseline_means) / tasks
        covariance = _covariance(arm_means, baseline_means) / tasks
    else:
        return Estimate(ratio - 1)
    from runner.report.distributions import t_bound  # `status` and the UI's first paint need no interval

    t = t_bound(freedom, alpha)
    if geometric:
        # The floor keeps rounding error from becoming a verdict when every value is the same.
        half = max(t * math.sqrt(max(arm_variance + baseline_variance - 2 * covariance, 0)), 1e-9)
        if half > 50:
            return Estimate(ratio - 1)
        return Estimate(ratio - 1, (ratio * math.exp(-half) - 1, ratio * math.exp(half) - 1), method)
    # Counts that happen to repeat are not certain: allow at least for one more in one trial.
    arm_variance = max(arm_variance, sum(map(len, arms)) ** -2)
    baseline_variance = max(baseline_variance, sum(map(len, baselines)) ** -2)
    # Fieller: the ratios r for which arm − r × baseline is not told from zero.
    a = baseline**2 - t**2 * baseline_variance
    b = arm * baseline - t**2 * covariance
    c = arm**2 - t**2 * arm_variance
    if a <= 0:  # the baseline itself is not told from zero, so there is no upper end
        return Estimate(ratio - 1)
    root = math.sqrt(max(b * b - a * c, 0))
    return Estimate(ratio - 1, (max((b - root) / a, 0) - 1, (b + root) / a - 1), method)


def _covariance(xs: Sample, ys: Sample) -> float:
    x, y = mean(xs), mean(ys)
    return math.fsum([(a - x) * (b - y) for a, b in zip(xs, ys, strict=True)]) / (len(xs) - 1)


def _shares_of_variance(cells: list[Sample]) -> list[tuple[float, int]]:
    """Each cell's share in the variance of the mean over tasks, with its degrees of freedom."""
    known = [(_covariance(cell, cell), len(cell)) for cell in cells if len(cell) > 1]
    shares = [(variance / size / len(cells) ** 2, size - 1) for variance, size in known]
    if lone := len(cells) - len(known):  # a cell of one trial borrows the variance of the arm's other cells
        degrees = sum(size - 1 for _, size in known)
        pooled = math.fsum(variance * (size - 1) for variance, size in known) / degrees
        shares.append((pooled * lone / len(cells) ** 2, degrees))
    return shares


def _satterthwaite(shares: list[tuple[float, int]]) -> float:
    spread = math.fsum(part**2 / degrees for part, degrees in shares)
    return math.fsum(part for part, _ in shares) ** 2 / spread if spread else 0


def repetitions_to_settle(found: Estimate, repetitions: float) -> int | None:
    """How many more per cell give a verdict four times in five, if the change stays what it is now."""
    if found.change is None or found.interval is None or found.interval[0] <= -1:
        return None
    effect = abs(math.log1p(found.change))
    half = (math.log1p(found.interval[1]) - math.log1p(found.interval[0])) / 2
    room = max(effect, math.log1p(EQUIVALENT_WITHIN) - effect)  # to zero, or to the edge of equivalence
    needed = repetitions * (half * (1 + _Z_POWER_80 / _Z_95) / room) ** 2
    return max(math.ceil(needed - repetitions), 1) if needed < _MOST_REPETITIONS else None
