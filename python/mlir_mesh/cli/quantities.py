"""Figures with units, as people type them: `16GiB`, `25GB/s`, `5us`, `300TFLOPS`."""

from __future__ import annotations

import math
import re

from ..errors import MeshError

_LARGE = {
    "": 1.0,
    **{prefix: 1e3**power for power, prefix in enumerate("kmgtp", 1)},
    **{f"{prefix}i": 1024.0**power for power, prefix in enumerate("kmgtp", 1)},
}
_SMALL = {"": 1.0, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "n": 1e-9}

_FLAGS = {
    # A lower-case b after a capital is bits, which would be misread by a factor of 8.
    "--memory": (_LARGE, r"B|(?<![A-Z])b", "16GiB"),
    "--bandwidth": (_LARGE, r"B(?:/s|ps)?|(?<![A-Z])b/s", "25GB/s"),
    "--flops": (_LARGE, r"(?i:flops?(?:/s)?)", "300T"),
    "--latency": (_SMALL, r"s", "5us"),
    "--time-limit": (_SMALL, r"s", "60s"),
    "--tolerance": ({"": 1.0}, r"", "1e-3"),
}


def quantity(flag: str, text: str) -> float:
    """The value of a flag, with its unit's prefix multiplied out."""
    prefixes, unit, example = _FLAGS[flag]
    # Without its unit, `5m` might be minutes.
    suffix = f"(?:(.*?)(?:{unit}))?" if prefixes is _SMALL else f"(.*?)(?:{unit})?"
    found = re.fullmatch(rf"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*{suffix}", text.strip())
    if found and (prefix := (found[2] or "").lower()) in prefixes:
        value = float(found[1]) * prefixes[prefix]
        if math.isfinite(value) and (value > 0 or flag in ("--latency", "--tolerance")):
            return value
    raise MeshError(f"{flag} takes a positive figure such as {example}, not {text!r}")


def per_axis(flag: str, text: str) -> float | tuple[float, ...]:
    """One figure for all the axes of a mesh, or one for each, with commas between."""
    parts = [part.strip() for part in text.split(",")]
    if len(parts) == 1:
        return quantity(flag, text)
    # In `1,500MB/s` and `25,600GB/s`, the first figure is not meant as bytes a second.
    has_unit = {part[-1:].isalpha() for part in parts if part != "0"}
    if len(has_unit) > 1 or "=" in text:
        example = _FLAGS[flag][2]
        raise MeshError(
            f"{flag} takes a figure for each mesh axis, in order and each with its unit, "
            f"such as {example},{example}, not {text!r}"
        )
    return tuple([quantity(flag, part) for part in parts])
