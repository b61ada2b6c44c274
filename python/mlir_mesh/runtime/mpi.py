"""A device a rank, with MPI's own collectives on buffers.

A collective that some member never enters would hang inside MPI, beyond anyone's reach. So a group
first agrees by mail: requests go up a binary tree, being compared on the way, and consent comes
down. A rank that has asked stays until it has consent or the call is over, so after consent all
the members are certain to arrive.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI

from ..errors import MeshError, RunError
from ..sharding import reductions
from ..sharding.reductions import Array
from .communicator import Communicator, Letter, Meeting
from .device import Device
from .faults import Outcome, Stopped, verdict
from .host import Frame
from .mail import MAIL_TAGS, Mail, share, wait
from .threads import run_all

_RESULT_TAG, _GROUP_TAG, _PERMUTE_TAG = range(MAIL_TAGS, MAIL_TAGS + 3)
_NATIVE: dict[np.ufunc, MPI.Op] = {
    np.add: MPI.SUM,
    np.multiply: MPI.PROD,
    np.maximum: MPI.MAX,
    np.minimum: MPI.MIN,
    np.bitwise_and: MPI.BAND,
    np.bitwise_or: MPI.BOR,
    np.bitwise_xor: MPI.BXOR,
}


class Ranks:
    """The cluster of an MPI communicator. It talks on a duplicate, never on the caller's."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        if not isinstance(comm, MPI.Intracomm):
            raise RunError(f"comm must be an intracommunicator of mpi4py, not {comm!r}")
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise RunError("MPI must be initialized with MPI_THREAD_MULTIPLE, as mpi4py does")
        self._comm, request = comm.Idup()
        wait(request)
        self._groups = {tuple(range(comm.size)): self._comm}
        self._calls = 0
        neighbours = self._comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.processes_here = neighbours.size
        neighbours.Free()
        weakref.finalize(self, _free, self._groups).atexit = False

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            text = str(error) if isinstance(error, MeshError) else repr(error)
            self._first_error(text)
            raise
        if text_elsewhere := self._first_error(""):
            raise RunError(text_elsewhere)

    def _first_error(self, text: str) -> str:
        failed = np.array(bool(text), np.int32)
        wait(self._comm.Iallreduce(MPI.IN_PLACE, failed, MPI.MAX))
        if not failed:
            return ""
        rank, text = next(found for found in enumerate(share(self._comm, text)) if found[1])
        return f"{text} (on rank {rank})"

    def launch(self, devices: Sequence[Device], job: Callable[[Frame], None]) -> list[Frame]:
        (device,) = devices
        self._calls += 1
        link = _Link(self._comm, self._groups, self._calls, device)
        frame = Frame(device, link)
        device.set_stop(False)
        run_all([lambda: link.run(frame, job)], link.interrupt, link.look_for_stop)
        if link.error:
            raise link.error
        return [frame]

    def collect(self, results: list[list[Array]]) -> list[list[Array]]:
        (own,), comm = results, self._comm
        shapes = share(comm, [array.shape for array in own])
        if comm.rank:
            for array in own:
                comm.Send(_bytes(array), 0, _RESULT_TAG)
            return []
        for rank in range(1, comm.size):
            results.append([np.empty(shape, a.dtype) for shape, a in zip(shapes[rank], own)])
            for array in results[rank]:
                comm.Recv(_bytes(array), rank, _RESULT_TAG)
        return results


def _free(groups: dict[tuple[int, ...], MPI.Intracomm]) -> None:
    for comm in groups.values():
        comm.free()


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


@contextmanager
def _reduction(kind: str, like: Array) -> Iterator[tuple[MPI.Op, MPI.Datatype]]:
    """MPI has no 16-bit floats, may drop a NaN, and may saturate narrow integers."""
    dtype = like.dtype
    function = reductions.combiner(kind, dtype)
    if dtype.itemsize >= 4 and (dtype.kind == "i" or function not in (np.maximum, np.minimum)):
        yield _NATIVE[function], MPI.Datatype.fromcode(dtype.char)
        return

    def combine(other: Any, total: Any, _: MPI.Datatype) -> None:
        reductions.accumulate(kind, np.frombuffer(total, dtype), np.frombuffer(other, dtype))

    op = MPI.Op.Create(combine, commute=True)
    try:
        yield op, MPI.Datatype.fromcode(np.dtype(f"u{dtype.itemsize}").char)
    finally:
        op.Free()


class _Link(Communicator):
    def __init__(
        self,
        comm: MPI.Intracomm,
        groups: dict[tuple[int, ...], MPI.Intracomm],
        call: int,
        device: Device,
    ) -> None:
        super().__init__(device.index)
        self.error: RunError | None = None
        self._comm, self._groups, self._native = comm, groups, device
        self._mail = Mail(comm, call, self._deliver)
        self._requests: defaultdict[int, deque[Meeting]] = defaultdict(deque)
        self._consent = self._interrupted = False
        self._outcome: Outcome | None = None

    def run(self, frame: Frame, job: Callable[[Frame], None]) -> None:
        try:
            job(frame)
        except BaseException as error:
            self._heed_interrupt()
            self._end(Outcome.of(error, frame.where))
        self._mail.close(lambda: self._heed_interrupt() or bool(self._outcome or self.letters))
        if not self._mail.clean:
            outcomes = share(self._comm, self._outcome or self.finished())
            self.error = verdict([Outcome(*outcome) for outcome in outcomes])

    def interrupt(self) -> None:
        self._interrupted = True
        self._native.set_stop(True)

    def look_for_stop(self) -> None:
        if self._mail.has_urgent():
            self._native.set_stop(True)

    def _heed_interrupt(self) -> bool:
        if self._interrupted:
            self._end(Outcome("failed", "", "interrupted"))
        return self._interrupted

    def _end(self, outcome: Outcome) -> None:
        if self._outcome is None:
            self._outcome = outcome
            for rank in range(self._comm.size if outcome.state == "failed" else 0):
                self._mail.post(rank, ["stop"], urgent=True)

    def _deliver(self, sender: int, header: list[Any], data: bytes) -> None:
        match header:
            case ["request", group, what, where]:
                self._requests[sender].append(Meeting(tuple(group), what, where))
            case ["consent"]:
                self._consent = True
            case ["letter", where, what]:
                self.letters.append(Letter(sender, where, what, data))
            case ["stop"]:
                self._native.set_stop(True)

    def _wait(self, stuck: Outcome, ready: Callable[[], object]) -> None:
        def test() -> object:
            self._heed_interrupt()
            return ready()

        if not self._mail.wait_until(test):
            self._end(stuck)
            raise Stopped

    def _agree(self, meeting: Meeting) -> MPI.Intracomm:
        group, stuck = meeting.group, meeting.stuck()
        here = group.index(self.device)
        children = group[2 * here + 1 : 2 * here + 3]
        for child in children:
            requests = self._requests[child]
            self._wait(stuck, requests.__len__)
            theirs = requests.popleft()
            if (theirs.group, theirs.what) != (group, meeting.what):
                raise meeting.mismatch(child, theirs)
        if here:
            self._mail.post(group[(here - 1) // 2], ["request", *meeting])
            self._wait(stuck, lambda: self._consent)
            self._consent = False
        for child in children:
            self._mail.post(child, ["consent"])
        if group not in self._groups:
            everyone = self._comm.Get_group()
            members = everyone.Incl(group)
            self._groups[group] = self._comm.Create_group(members, _GROUP_TAG)
            members.Free()
            everyone.Free()
        return self._groups[group]

    def gather(self, meeting: Meeting, source: Array, stacked: Array, root: int | None) -> None:
        comm = self._agree(meeting)
        if root is None:
            comm.Allgather(_bytes(source), _bytes(stacked))
        else:
            comm.Gather(_bytes(source), _bytes(stacked), root)

    def scatter(self, meeting: Meeting, stacked: Array, target: Array, root: int) -> None:
        self._agree(meeting).Scatter(_bytes(stacked), _bytes(target), root)

    def all_to_all(self, meeting: Meeting, source: Array, target: Array) -> None:
        self._agree(meeting).Alltoall(_bytes(source), _bytes(target))

    def broadcast(self, meeting: Meeting, source: Array, target: Array, root: int) -> None:
        target[...] = source
        self._agree(meeting).Bcast(_bytes(target), root)

    def reduce(
        self, meeting: Meeting, kind: str, source: Array, target: Array, root: int | None
    ) -> None:
        comm = self._agree(meeting)
        with _reduction(kind, target) as (op, type_):
            if root is None:
                comm.Allreduce((_bytes(source), type_), (_bytes(target), type_), op)
            else:
                into = (_bytes(target), type_) if comm.rank == root else None
                comm.Reduce((_bytes(source), type_), into, op, root)

    def reduce_scatter(self, meeting: Meeting, kind: str, stacked: Array, target: Array) -> None:
        comm = self._agree(meeting)
        with _reduction(kind, target) as (op, type_):
            comm.Reduce_scatter_block((_bytes(stacked), type_), (_bytes(target), type_), op)

    def permute(
        self, meeting: Meeting, source: Array, target: Array, take: int | None, give: int | None
    ) -> None:
        self._agree(meeting).Sendrecv(
            sendbuf=_bytes(source),
            dest=MPI.PROC_NULL if give is None else give,
            sendtag=_PERMUTE_TAG,
            recvbuf=_bytes(target),
            source=MPI.PROC_NULL if take is None else take,
            recvtag=_PERMUTE_TAG,
        )

    def send(self, device: int, letter: Letter) -> None:
        self._mail.post(device, ["letter", letter.where, letter.what], letter.data)

    def _await_letter(self, stuck: Outcome, seen: int) -> None:
        self._wait(stuck, lambda: len(self.letters) > seen)
