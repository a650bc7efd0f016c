"""Measures of a job that, unlike seconds, are the same on every run."""

import sys
import tracemalloc


def lines_run(job):
    """How many lines of Python a job runs."""
    count, before = 0, sys.gettrace()

    def on_line(frame, event, argument):
        nonlocal count
        count += 1
        return on_line

    sys.settrace(on_line)
    try:
        job()
    finally:
        sys.settrace(before)
    return count


def peak_bytes(job):
    """The most that a job has allocated at one time."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
