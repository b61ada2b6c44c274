"""Small messages between MPI ranks, and the knowledge of when no more can come.

A rank that waits, or has ended, is idle: only a message can make it act again. Idle ranks take a
census of their counts of messages sent and received. When as many have been received as sent, and
either all have ended or nothing has changed since the census before, the call is over (Mattern's
four counters). Every rank sees the same counts, so all leave together and none is left waiting.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

MAIL_TAGS = 4

_SPIN_SECONDS = 0.002
_CENSUS_AFTER_SECONDS = 0.05
_WAITING, _CLEAN, _TROUBLED = range(3)


def patiently() -> Iterator[float]:
    """Yields the time waited, for ever. Ranks may share cores, so it soon begins to sleep."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        if waited < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, 0.005))


def wait(request: MPI.Request) -> None:
    """Unlike MPI's own, this wait takes Ctrl-C."""
    for _ in patiently():
        if request.Test():
            return


def share(comm: MPI.Intracomm, value: Any) -> list[Any]:
    """Every rank's `value`, which is plain enough for JSON."""
    own = json.dumps(value).encode()
    length, lengths = np.array(len(own), np.int64), np.empty(comm.size, np.int64)
    wait(comm.Iallgather(length, lengths))
    joined = np.empty(lengths.sum(), np.uint8)
    comm.Allgatherv(own, (joined, lengths))
    return [json.loads(part.tobytes()) for part in np.split(joined, lengths.cumsum()[:-1])]


class Mail:
    """One rank's messages during one call. `deliver` gets the sender, header and data of each."""

    def __init__(
        self, comm: MPI.Intracomm, call: int, deliver: Callable[[int, list[Any], bytes], None]
    ) -> None:
        self.over = False
        self.clean = False
        """Whether every rank ended without trouble. It is known once the call is over."""
        self._comm, self._call, self._deliver = comm, call, deliver
        # A rank may begin the next call before another has seen that this one is over.
        self._tag = 2 * (call % 2)
        self._sending: list[MPI.Request] = []
        self._sent = self._received = 0
        self._census: MPI.Request | None = None
        self._row = np.empty(3, np.int64)
        self._table = np.empty((comm.size, 3), np.int64)
        self._last = np.full_like(self._table, -1)

    def post(self, rank: int, header: list[Any], data: bytes = b"", urgent: bool = False) -> None:
        message = json.dumps([self._call, *header]).encode() + b"\n" + data
        self._sent += 1
        self._sending.append(self._comm.Isend(message, rank, self._tag + urgent))

    def has_urgent(self) -> bool:
        """Another thread may ask this, while the rank is busy."""
        return self._comm.Iprobe(tag=self._tag + 1)

    def wait_until(self, ready: Callable[[], object]) -> bool:
        """Takes in messages until `ready` holds. Returns False if it never will."""
        for waited in patiently():
            self._fetch()
            if ready():
                return True
            if waited > _CENSUS_AFTER_SECONDS and self._count(_WAITING):
                break
        return False

    def close(self, troubled: Callable[[], bool]) -> None:
        """Waits, as a rank that has ended, for the call to be over."""
        for _ in patiently():
            if self.over:
                break
            self._fetch()
            self._count(_TROUBLED if troubled() else _CLEAN)

    def _fetch(self) -> None:
        status = MPI.Status()
        for tag in (self._tag, self._tag + 1):
            while found := self._comm.Improbe(tag=tag, status=status):
                message = bytearray(status.Get_count(MPI.BYTE))
                found.Recv(message)
                line, _, data = bytes(message).partition(b"\n")
                call, *header = json.loads(line)
                # Ctrl-C can make a rank post a message just as its call is found to be over.
                if call == self._call:
                    self._received += 1
                    self._deliver(status.source, header, data)
        self._sending = [request for request in self._sending if not request.Test()]

    def _count(self, state: int) -> bool:
        """Takes the census a step further. Returns whether the call is over."""
        if self._census is None:
            self._row[:] = state, self._sent, self._received
            self._census = self._comm.Iallgather(self._row, self._table)
        if self._census.Test():
            self._census = None
            states, sent, received = self._table.T
            settled = (states != _WAITING).all() or (self._table == self._last).all()
            self.over = bool(settled and sent.sum() == received.sum())
            self.clean = bool((states == _CLEAN).all())
            self._last = self._table.copy()
            if self.over:
                MPI.Request.Waitall(self._sending)
        return self.over
