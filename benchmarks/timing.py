"""Timing, and reporting against a target."""

import time
from collections.abc import Callable, Mapping


def fastest(jobs: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each job's best time in seconds. They take turns, so a slow spell falls on all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def best_of(rounds: int, job: Callable[[], object]) -> float:
    return fastest({"job": job}, rounds)["job"]


def report(what: str, figure: float, at_most: float) -> None:
    print(f"{what}: {figure:.3g} (target {at_most:g}, {'met' if figure <= at_most else 'MISSED'})")
