"""Simulated studies with a known truth: how often the report's verdict is wrong, and what stopping early saves."""

import math
from typing import NamedTuple

import numpy as np

from runner.report import stats
from runner.report.distributions import alpha_per_look

LOG_SD = 0.36  # between repetitions of one cell, as seen in published runs
DESIGNS = ((1, 4), (6, 2), (7, 4), (37, 1))
STUDIES = 10_000
# Each gives log values around zero; the arm's may be noisier than the baseline's.
NOISES = {
    "heavy tails": lambda chance, shape, arm: chance.standard_t(5, shape) * LOG_SD / math.sqrt(5 / 3),
    "skewed": lambda chance, shape, arm: (chance.gamma(3, size=shape) - 3) * LOG_SD / math.sqrt(3),
    "unequal variances": lambda chance, shape, arm: chance.normal(0, LOG_SD * (0.45 if arm else 1.35), shape),
}
COUNTS = {"counts": 8.0, "counts with zeros": 1.0}  # the mean over tasks


class Rates(NamedTuple):
    verdicts: float  # "lower" or "higher"
    coverage: float  # of the intervals that were given
    given: float


def study(chance, tasks, runs, noise, saving):
    """The arm's and the baseline's values, by task and repetition."""
    levels, shape = chance.lognormal(0, 0.6, (tasks, 1)), (tasks, runs)
    if noise in COUNTS:  # negative binomial, since a trial that searches at all tends to search a lot
        means = [COUNTS[noise] * levels * factor for factor in (1 - saving, 1)]
        return [chance.poisson(mean * chance.gamma(4, 1 / 4, shape)).tolist() for mean in means]
    return [(levels * (1 - saving * arm) * np.exp(NOISES[noise](chance, shape, arm))).tolist() for arm in (1, 0)]


def rates(tasks, runs, noise, saving, studies=STUDIES):
    chance, verdicts, covered, given = np.random.default_rng([tasks, runs, 2027]), 0, 0, 0
    for _ in range(studies):
        pairs = list(zip(*study(chance, tasks, runs, noise, saving), strict=True))
        found = stats.estimate(pairs, geometric=noise not in COUNTS)
        verdicts += found.verdict in ("lower", "higher")
        if found.interval:
            given += 1
            covered += found.interval[0] <= -saving <= found.interval[1]
    return Rates(verdicts / studies, covered / given, given / studies)


def stopping_early(saving, tasks=7, runs=8):
    """As the scheduler does it: a look after each round from the second on. Also gives the share of trials run."""
    chance, alpha = np.random.default_rng(2027), alpha_per_look(0.05, runs)
    verdicts = covered = rounds = 0
    for _ in range(STUDIES):
        arm, baseline = study(chance, tasks, runs, "heavy tails", saving)
        for done in range(2, runs + 1):
            found = stats.estimate([(a[:done], b[:done]) for a, b in zip(arm, baseline, strict=True)], True, alpha)
            if found.verdict != "inconclusive":
                break
        verdicts += found.verdict in ("lower", "higher")
        covered += found.interval[0] <= -saving <= found.interval[1]
        rounds += done
    return Rates(verdicts / STUDIES, covered / STUDIES, 1), rounds / runs / STUDIES


def measure(root):
    for noise in (*NOISES, *COUNTS):
        for tasks, runs in DESIGNS:
            same, saved = (rates(tasks, runs, noise, saving) for saving in (0, 0.35))
            yield (
                f"{noise}, {tasks}×{runs}",
                f"false verdicts {same.verdicts:.1%}, coverage {same.coverage:.1%} and {saved.coverage:.1%} at a 35% "
                f"saving, which is found in {saved.verdicts:.1%}; an interval is given in {same.given:.0%}",
            )
    for saving in (0, 0.35):
        found, spent = stopping_early(saving)
        yield (
            f"stop_when_decided, 7×8, {saving:.0%} saving",
            f"verdicts {found.verdicts:.1%}, coverage {found.coverage:.1%}, {spent:.1%} of the full matrix's spend",
        )
