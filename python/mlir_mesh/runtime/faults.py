"""How a run goes wrong, in the same words for the simulator and for MPI."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import MeshError, RunError

_NOTES = 8


class Fault(RunError):
    """A failure of one device, still without the device's number and the op's location."""


class Stopped(Exception):
    """Ends a device because of a fault elsewhere."""


class Outcome(NamedTuple):
    """How a device's call ended: "failed", "stuck", "unreceived", "stopped" or "finished"."""

    state: str
    where: str = ""
    text: str = ""

    @staticmethod
    def of(error: BaseException, where: str) -> Outcome:
        if isinstance(error, Stopped):
            return Outcome("stopped", where, "was stopped")
        text = str(error) if isinstance(error, MeshError) else f"{type(error).__name__}: {error}"
        return Outcome("failed", where, text)


def verdict(outcomes: Sequence[Outcome]) -> RunError | None:
    """The error of a whole run. Its first cause wins over what followed from that."""
    for state in ("failed", "stopped", "stuck", "unreceived"):
        for device, outcome in enumerate(outcomes):
            if outcome.state == state:
                lines = [_line(outcome.where, "error", f"device {device}: {outcome.text}")]
                return RunError("\n".join(lines + (_notes(outcomes) if state == "stuck" else [])))
    return None


def _notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Where the other devices are, with those in the same place on one line."""
    places: dict[Outcome, list[int]] = {}
    for device, outcome in enumerate(outcomes):
        place = outcome if outcome.state == "stuck" else Outcome("finished", "", "finished")
        places.setdefault(place, []).append(device)
    return [
        _line(outcome.where, "note", f"{devices_text(devices)}: {outcome.text}")
        for outcome, devices in list(places.items())[:_NOTES]
    ]


def _line(where: str, severity: str, text: str) -> str:
    return f"{where}: {severity}: {text}" if where else f"{severity}: {text}"


def devices_text(devices: Sequence[int]) -> str:
    if len(devices) == 1:
        return f"device {devices[0]}"
    more = f" and {len(devices) - _NOTES} more" if len(devices) > _NOTES else ""
    return f"devices {', '.join(map(str, devices[:_NOTES]))}{more}"
