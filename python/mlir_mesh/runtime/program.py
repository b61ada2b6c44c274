"""A compiled program: arrays in, arrays out, on simulated devices or on MPI ranks."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
from mlir import ir

from ..errors import RunError
from ..sharding import tiles
from ..sharding.reductions import Array
from .compiler import Port, Target, compile_module
from .device import Device
from .host import Frame
from .simulator import Simulator
from .threads import share_of_cores

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from .communicator import Cluster


def run(
    module: ir.Module | ir.Operation,
    *arrays: Any,
    entry: str | None = None,
    mesh: Sequence[int] | None = None,
    optimize: bool = False,
    comm: Intracomm | None = None,
) -> list[Array]:
    """Compiles `module` and calls it once, on whole arrays. The options are those of `Program`."""
    return Program(module, entry=entry, mesh=mesh, optimize=optimize, comm=comm)(*arrays)


class Program:
    """A module's entry function, compiled once to be called many times.

    Args:
        module: partitioned, unpartitioned, or written by hand for a mesh. It stays unchanged.
        entry: the function; by default `main`, or else the only public one.
        mesh: the shape of the module's mesh, where that has dynamic axes.
        optimize: whether to spend compile time on speed. If not, unwritten memory is poison.
        comm: an MPI communicator with a rank for each device. Every rank makes the same calls.
    """

    def __init__(
        self,
        module: ir.Module | ir.Operation,
        *,
        entry: str | None = None,
        mesh: Sequence[int] | None = None,
        optimize: bool = False,
        comm: Intracomm | None = None,
    ) -> None:
        self._cluster: Cluster = Simulator()
        if comm is not None:
            from .mpi import Ranks

            self._cluster = Ranks(comm)
        with self._cluster.together():
            ranks = None if comm is None else comm.size
            target = Target(entry, mesh, optimize, ranks, self._cluster.processes_here)
            compiled = self._compiled = compile_module(module, target)
        indices = range(compiled.devices) if comm is None else [comm.rank]
        self._devices = [Device(index, compiled.budget, not optimize) for index in indices]
        self._optimize = optimize
        self._lock = threading.Lock()
        self._received = 0.0

    @property
    def devices(self) -> int:
        """The number of devices that the program runs on."""
        return self._compiled.devices

    @property
    def received(self) -> float:
        """The bytes that a device received in the last call: the most of any, or this rank's."""
        return self._received

    def __call__(self, *arrays: Any) -> list[Array]:
        """Runs on whole arrays. Under MPI, rank 0 gets the results and the others an empty list."""
        with self._cluster.together():
            wholes = self._accept(arrays)
            inputs = [self._cut(wholes, device.index) for device in self._devices]
        outputs = self._cluster.collect(self._launch(inputs))
        with self._cluster.together():
            ports = self._compiled.results
            return [self._assemble(port, parts) for port, parts in zip(ports, zip(*outputs))]

    def tiles(self, device: int, *arrays: Any) -> list[Array]:
        """What `device` holds of whole arguments. Of a memory-mapped array only that is read."""
        if not 0 <= device < self.devices:
            raise RunError(f"there is no device {device} among {self.devices}")
        return self._cut(self._accept(arrays), device)

    def local(self, *tiles: Any) -> list[Array]:
        """Runs on this MPI rank's tiles, and returns its tiles of the results."""
        if len(self._devices) != 1:
            raise RunError("`local` runs one device; use `on_devices` in the simulator")
        return [parts[0] for parts in self.on_devices(*[[tile] for tile in tiles])]

    def on_devices(self, *arguments: Sequence[Any]) -> list[list[Array]]:
        """Runs on tiles. Each argument, and each result, is a list with an array a device."""
        inputs: list[list[Array]] = [[] for _ in self._devices]
        with self._cluster.together():
            for port, parts in self._paired(arguments):
                _require_one_each(port, parts, len(inputs))
                for own, device, part in zip(inputs, self._devices, parts):
                    tile = port.type.accept(part, f"{port.name} of device {device.index}")
                    own.append(_for_kernel(tile, port))
        return [list(parts) for parts in zip(*self._launch(inputs))]

    def _paired(self, values: Sequence[Any]) -> list[tuple[Port, Any]]:
        ports = self._compiled.arguments
        if len(values) != len(ports):
            wanted = f"{len(ports)} argument{'s' * (len(ports) != 1)}"
            raise RunError(f"the program takes {wanted}, but got {len(values)}")
        return list(zip(ports, values))

    def _accept(self, values: Sequence[Any]) -> list[Any]:
        """For each argument its whole array, or a list with an array a device."""
        accepted: list[Any] = []
        for port, value in self._paired(values):
            type_ = port.whole
            stacked = isinstance(value, list | tuple) or np.ndim(value) == len(type_.shape) + 1
            if self._compiled.by_device and stacked:
                _require_one_each(port, value, self.devices)
                names = [f"{port.name} of device {device}" for device in range(self.devices)]
                accepted.append([type_.accept(part, name) for part, name in zip(value, names)])
            else:
                accepted.append(type_.accept(value, port.name))
        return accepted

    def _cut(self, wholes: Sequence[Any], device: int) -> list[Array]:
        own = []
        for port, whole in zip(self._compiled.arguments, wholes):
            tile = whole[device] if isinstance(whole, list) else whole
            if port.layout:
                sizes = self._compiled.shapes[port.layout.mesh.name]
                with _naming(port):
                    tile = tiles.cut(tile, port.layout, device, sizes)
                tile = port.type.accept(tile, f"the tile of {port.name} on device {device}")
            own.append(_for_kernel(tile, port))
        return own

    def _launch(self, inputs: Sequence[list[Array]]) -> list[list[Array]]:
        by_device = {device.index: own for device, own in zip(self._devices, inputs)}

        def job(frame: Frame) -> None:
            own = by_device[frame.device.index]
            for at in self._compiled.memrefs:
                own[at] = own[at].copy()
            self._compiled.kernel.run(frame, own)

        sharing = self._cluster.processes_here, len(self._devices)
        with self._lock, share_of_cores(*sharing) if self._optimize else nullcontext():
            frames = self._cluster.launch(self._devices, job)
            self._received = max(frame.received for frame in frames)
        return [frame.results for frame in frames]

    def _assemble(self, port: Port, parts: Sequence[Array]) -> Array:
        with _naming(port):
            if port.layout:
                sizes = self._compiled.shapes[port.layout.mesh.name]
                return tiles.assemble(parts, port.layout, sizes)
            if self._compiled.by_device:
                if len({part.shape for part in parts}) > 1:
                    raise RunError("its shape differs between devices; use `Program.on_devices`")
                return np.stack(parts)
            for device, part in enumerate(parts[1:], 1):
                tiles.require_same(parts[0], part, 0, device)
            return parts[0]


def _require_one_each(port: Port, parts: Any, devices: int) -> None:
    given = len(parts) if isinstance(parts, Sequence) or np.ndim(parts) else "no list"
    if given != devices:
        raise RunError(f"{port.name} needs an array for each of {devices} devices, but has {given}")


def _for_kernel(tile: Array, port: Port) -> Array:
    return np.require(tile, port.type.dtype, ["C", "A"])


@contextmanager
def _naming(port: Port) -> Iterator[None]:
    try:
        yield
    except (RunError, MemoryError) as error:
        raise RunError(f"{port.name}: {error}") from None
