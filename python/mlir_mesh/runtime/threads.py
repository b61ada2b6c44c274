"""Runs devices on threads, which leaves the caller's free to take Ctrl-C."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from ..errors import RunError

_TICK_SECONDS = 0.05


def run_all(
    jobs: Sequence[Callable[[], None]],
    stop: Callable[[], None],
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Waits for `jobs`, calling `tick` now and then. If interrupted, it first lets them `stop`."""
    # Events, because a Thread.join that is interrupted takes the thread for ended.
    pending: list[threading.Event] = []

    def work(job: Callable[[], None], done: threading.Event) -> None:
        try:
            job()
        finally:
            done.set()

    def wait() -> None:
        for done in pending:
            while not done.wait(_TICK_SECONDS):
                tick()

    try:
        for job in jobs:
            done = threading.Event()
            try:
                threading.Thread(target=work, args=(job, done), daemon=True).start()
            except RuntimeError as error:
                raise RunError(f"cannot run {len(jobs)} devices here: {error}") from None
            pending.append(done)
        wait()
    except BaseException:
        stop()
        wait()
        raise
