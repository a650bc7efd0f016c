"""Timing, and reporting a figure beside its bound."""

import gc
import time
from collections.abc import Callable, Mapping

Jobs = Mapping[str, Callable[[], object]]


def fastest(
    jobs: Jobs, rounds: int = 3, calls: int = 1, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Each job's best seconds for a call. They take turns, so a slow spell falls on all alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = clock()
            for _ in range(calls):
                job()
            best[name] = min(best[name], (clock() - start) / calls)
    return best


def cpu_times(jobs: Jobs, rounds: int = 3, calls: int = 1) -> dict[str, float]:
    """Like `fastest`, in CPU time over all threads.

    The garbage collector is off, as under timeit: it would add the same large cost to every job.
    """
    gc.disable()
    try:
        return fastest(jobs, rounds, calls, time.process_time)
    finally:
        gc.enable()


def best_of(rounds: int, job: Callable[[], object]) -> float:
    return fastest({"job": job}, rounds)["job"]


def microseconds(jobs: list[Callable[[int], object]], calls: int = 50) -> list[float]:
    """The CPU time of one call of each job, which is given the call's number in its round."""
    rounds = {str(n): lambda job=job: [*map(job, range(calls))] for n, job in enumerate(jobs)}
    return [best / calls * 1e6 for best in fastest(rounds, 60, clock=time.process_time).values()]


def report(what: str, figure: float, at_most: float) -> None:
    print(f"{what}: {figure:.3g} (bound {at_most:g})", flush=True)
