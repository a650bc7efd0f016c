"""A progress bar on a terminal, for runs that turn out to be long."""

from __future__ import annotations

import sys
import threading
import time
from datetime import timedelta
from typing import Final, Self

from aggpipe.memory.budget import format_size
from aggpipe.sources.files import FileSource
from aggpipe.sources.files.dumps.view import DumpedView

_QUIET_SECONDS: Final = 1.0
_REFRESH_SECONDS: Final = 0.2


class Progress:
    """Watches a source from another thread, and leaves nothing on the screen."""

    def __init__(self, source: object = None) -> None:
        self.written = 0  # documents
        while isinstance(source, DumpedView):
            source = source.on
        self._files = source if isinstance(source, FileSource) else None
        self._started, self._done = time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        is_typed_in = self._files and self._files.size is None and sys.stdin.isatty()
        if sys.stderr.isatty() and not is_typed_in:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Clears the bar, before anything else is printed."""
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _show(self) -> None:
        if self._done.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        console = Console(file=sys.__stderr__)  # `sys.stderr` would show the bar's escape codes
        with Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as live:
            while not self._done.is_set():
                read, size = (self._files.bytes_read, self._files.size) if self._files else (0, 0)
                reading = size is not None and 0 < read < size  # otherwise the bar only pulses
                line = Table.grid(padding=(0, 1))
                line.add_row(
                    ProgressBar(size if reading else None, read, 30), self._facts(read, size)
                )
                live.update(line, refresh=True)
                self._done.wait(_REFRESH_SECONDS)

    def _facts(self, read: int, size: int | None) -> str:
        facts = [str(timedelta(seconds=int(time.monotonic() - self._started)))]
        if read:
            share = f"{min(read / size, 1):.0%} of {format_size(size)}" if size else ""
            facts.append(f"read {share or format_size(read)}")
        if self.written:
            facts.append(f"wrote {self.written:,}")
        return ", ".join(facts)
