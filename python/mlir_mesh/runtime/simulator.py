"""Every device in this process: a thread each, with collectives in NumPy.

The last member to reach a collective moves the data for its whole group. Only a running device can
wake another, so when none is running, those that wait will wait for ever.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from ..sharding import reductions
from ..sharding.reductions import Array
from .communicator import Communicator, Letter, Meeting
from .device import Device
from .faults import Outcome, Stopped, verdict
from .host import Frame
from .threads import run_all


class _Part(NamedTuple):
    meeting: Meeting
    source: Array
    target: Array
    take: int | None


class Simulator:
    """A cluster of one process."""

    processes_here = 1

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()

    def launch(self, devices: Sequence[Device], job: Callable[[Frame], None]) -> list[Frame]:
        world = _World(devices)
        frames = [Frame(device, link) for device, link in zip(devices, world.links)]
        try:
            run_all([partial(world.run, frame, job) for frame in frames], world.interrupt)
            error = verdict([link.outcome or link.finished() for link in world.links])
        finally:
            # Links refer to the world; without this, arrays would wait for the cycle collector.
            world.links = []
        if error:
            raise error
        return frames

    def collect(self, results: list[list[Array]]) -> list[list[Array]]:
        return results


class _World:
    def __init__(self, devices: Sequence[Device]) -> None:
        self.lock = threading.Lock()
        self.links = [_Link(device.index, self) for device in devices]
        self.arrived: dict[tuple[int, ...], dict[int, _Part]] = {}
        self.stopped = False
        self._devices = devices
        self._running = len(devices)
        for device in devices:
            device.set_stop(False)

    def run(self, frame: Frame, job: Callable[[Frame], None]) -> None:
        link = self.links[frame.device.index]
        try:
            job(frame)
        except BaseException as error:
            link.outcome = link.outcome or Outcome.of(error, frame.where)
            self.interrupt()
        with self.lock:
            self.pause()

    def interrupt(self) -> None:
        with self.lock:
            self._stop()

    def _stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            for device, link in zip(self._devices, self.links):
                device.set_stop(True)
                link.woken.notify()

    def pause(self) -> None:
        """Notes that a device has ended, or begins to wait."""
        self._running -= 1
        if not self._running and not self.stopped:
            for link in self.links:
                link.outcome = link.waiting
            self._stop()

    def wake(self, device: int) -> None:
        link = self.links[device]
        if link.waiting:
            link.waiting = None
            self._running += 1
            link.woken.notify()


class _Link(Communicator):
    def __init__(self, device: int, world: _World) -> None:
        super().__init__(device)
        self.woken = threading.Condition(world.lock)
        self.waiting: Outcome | None = None
        self.expects_letter = False
        self.outcome: Outcome | None = None
        self._world = world

    def _sleep(self, stuck: Outcome) -> None:
        world = self._world
        self.waiting = stuck
        world.pause()
        self.woken.wait_for(lambda: world.stopped or not self.waiting)
        if world.stopped:
            raise Stopped

    def _meet(
        self,
        meeting: Meeting,
        source: Array,
        target: Array,
        move: Callable[[list[_Part]], None],
        take: int | None = None,
    ) -> None:
        world, group = self._world, meeting.group
        with world.lock:
            # The buffers of a device that has stopped are gone.
            if world.stopped:
                raise Stopped
            parts = world.arrived.setdefault(group, {})
            if parts:
                device, first = next(iter(parts.items()))
                if first.meeting.what != meeting.what:
                    raise meeting.mismatch(device, first.meeting)
            parts[self.device] = _Part(meeting, source, target, take)
            if len(parts) < len(group):
                self._sleep(meeting.stuck())
                return
            del world.arrived[group]
            move([parts[device] for device in group])
            for device in group:
                world.wake(device)

    def gather(self, meeting: Meeting, source: Array, stacked: Array, root: int | None) -> None:
        def move(parts: list[_Part]) -> None:
            first = parts[root or 0].target
            for position, part in enumerate(parts):
                first[position] = part.source
            if root is None:
                _spread(first, parts[1:])

        self._meet(meeting, source, stacked, move)

    def scatter(self, meeting: Meeting, stacked: Array, target: Array, root: int) -> None:
        def move(parts: list[_Part]) -> None:
            for position, part in enumerate(parts):
                part.target[...] = parts[root].source[position]

        self._meet(meeting, stacked, target, move)

    def all_to_all(self, meeting: Meeting, source: Array, target: Array) -> None:
        def move(parts: list[_Part]) -> None:
            for to, receiver in enumerate(parts):
                for position, sender in enumerate(parts):
                    receiver.target[position] = sender.source[to]

        self._meet(meeting, source, target, move)

    def broadcast(self, meeting: Meeting, source: Array, target: Array, root: int) -> None:
        self._meet(meeting, source, target, lambda parts: _spread(parts[root].source, parts))

    def reduce(
        self, meeting: Meeting, kind: str, source: Array, target: Array, root: int | None
    ) -> None:
        def move(parts: list[_Part]) -> None:
            total = parts[root or 0].target
            reductions.combine(kind, [part.source for part in parts], total)
            if root is None:
                _spread(total, parts[1:])

        self._meet(meeting, source, target, move)

    def reduce_scatter(self, meeting: Meeting, kind: str, stacked: Array, target: Array) -> None:
        def move(parts: list[_Part]) -> None:
            for position, part in enumerate(parts):
                reductions.combine(kind, [each.source[position] for each in parts], part.target)

        self._meet(meeting, stacked, target, move)

    def permute(
        self, meeting: Meeting, source: Array, target: Array, take: int | None, give: int | None
    ) -> None:
        def move(parts: list[_Part]) -> None:
            for part in parts:
                if part.take is not None:
                    part.target[...] = parts[part.take].source

        self._meet(meeting, source, target, move, take)

    def send(self, device: int, letter: Letter) -> None:
        receiver = self._world.links[device]
        with self._world.lock:
            receiver.letters.append(letter)
            if receiver.expects_letter:
                self._world.wake(device)

    def _await_letter(self, stuck: Outcome, seen: int) -> None:
        with self._world.lock:
            if len(self.letters) == seen:
                self.expects_letter = True
                self._sleep(stuck)
                self.expects_letter = False


def _spread(value: Array, parts: list[_Part]) -> None:
    for part in parts:
        part.target[...] = value
