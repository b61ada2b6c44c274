"""What a device needs of the others. `simulator.py` and `mpi.py` each provide it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..sharding.reductions import Array
from .faults import Fault, Outcome, devices_text

if TYPE_CHECKING:
    from .device import Device
    from .host import Frame


class Cluster(Protocol):
    """The processes that run a program. Each makes the same calls."""

    processes_here: int
    """How many of them share this machine."""

    def together(self) -> AbstractContextManager[None]:
        """A step outside the program, which fails in every process if it fails in one."""

    def launch(self, devices: Sequence[Device], job: Callable[[Frame], None]) -> list[Frame]:
        """Runs `job` on this process's devices. If any fails anywhere, all end with a RunError."""

    def collect(self, results: list[list[Array]]) -> list[list[Array]]:
        """Every device's results in the first process, and none in the others."""


class Meeting(NamedTuple):
    """A device's request for a collective. It goes ahead once all of the group ask for the same."""

    group: tuple[int, ...]
    """The devices, in the group's order. A root, a source or a target is a position in it."""
    what: str
    """The op, with every parameter and type that the members must agree on."""
    where: str

    def stuck(self) -> Outcome:
        text = f"waits for ever in {self.what} among {devices_text(self.group)}"
        return Outcome("stuck", self.where, text)

    def mismatch(self, device: int, other: Meeting) -> Fault:
        mine, theirs = self.what, other.what
        if self.group != other.group:
            mine += f" among {devices_text(self.group)}"
            theirs += f" among {devices_text(other.group)}"
        return Fault(
            f"the collectives do not match: this device is in {mine}, "
            f"but device {device} is in {theirs} at {other.where}"
        )


class Letter(NamedTuple):
    """What a `mesh.send` leaves for a `mesh.recv`."""

    sender: int
    where: str
    what: str
    data: bytes


class Communicator(ABC):
    """One device's link to the rest, for one call.

    Sources are contiguous and stay unchanged, and targets are contiguous. "Stacked" is with a
    leading dimension of the group's size. A root of None means every member.
    """

    def __init__(self, device: int) -> None:
        self.device = device
        self.letters: list[Letter] = []

    @abstractmethod
    def gather(self, meeting: Meeting, source: Array, stacked: Array, root: int | None) -> None: ...

    @abstractmethod
    def scatter(self, meeting: Meeting, stacked: Array, target: Array, root: int) -> None: ...

    @abstractmethod
    def all_to_all(self, meeting: Meeting, source: Array, target: Array) -> None:
        """Both are stacked."""

    @abstractmethod
    def broadcast(self, meeting: Meeting, source: Array, target: Array, root: int) -> None: ...

    @abstractmethod
    def reduce(
        self, meeting: Meeting, kind: str, source: Array, target: Array, root: int | None
    ) -> None: ...

    @abstractmethod
    def reduce_scatter(
        self, meeting: Meeting, kind: str, stacked: Array, target: Array
    ) -> None: ...

    @abstractmethod
    def permute(
        self, meeting: Meeting, source: Array, target: Array, take: int | None, give: int | None
    ) -> None:
        """Receives from position `take` and sends to position `give`, where there is one."""

    @abstractmethod
    def send(self, device: int, letter: Letter) -> None:
        """Returns without waiting for the receiver."""

    @abstractmethod
    def _await_letter(self, stuck: Outcome, seen: int) -> None:
        """Returns once there are more than `seen` letters."""

    def receive(self, senders: tuple[int, ...], where: str) -> Letter:
        """The oldest letter from one of `senders`."""
        stuck = Outcome("stuck", where, f"waits for ever in mesh.recv from {devices_text(senders)}")
        seen = 0
        while True:
            self._await_letter(stuck, seen)
            if self.letters[seen].sender in senders:
                return self.letters.pop(seen)
            seen += 1

    def finished(self) -> Outcome:
        """The outcome of a call that returned, once nothing more can arrive."""
        if not self.letters:
            return Outcome("finished")
        letter = self.letters[0]
        text = f"no mesh.recv takes this mesh.send of {letter.what} from device {letter.sender}"
        return Outcome("unreceived", letter.where, text)
