"""Rules: an op described by its factors, as an einsum describes a contraction."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple

from .layout import Shape

UNNAMED_REDUCTIONS = {"umax": "max", "umin": "min", "maxnum": "max", "minnum": "min"}
"""These have no name in the dialect: their values are recoded around one that has."""
REDUCTIONS = (
    *("sum", "product", "max", "min", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *UNNAMED_REDUCTIONS,
)
ANY_REDUCTION = "any"

Uneven = Literal["pad", "neutral", "trim", "refuse"]


class Factor(NamedTuple):
    """One loop of an op.

    `uneven` says how the op runs on tiles that hold padding: on the padding too (`pad`), with
    the reduction's neutral element as padding (`neutral`), on operands cut to their real size
    (`trim`), or never (`refuse`).
    """

    size: int | None = None
    """None: that of the dimensions which it stands in."""
    role: Literal["parallel", "reduced", "whole"] = "parallel"
    uneven: Uneven = "pad"
    plain: bool = False
    """Each device must have one contiguous block, in order."""
    static: bool = False
    """The size of a block must be known."""


WHOLE = Factor(role="whole")


class Window(NamedTuple):
    """A dimension where step `i` of `factor` reads `extent` places from `offset + stride * i`."""

    factor: int
    stride: int = 1
    offset: int = 0
    extent: int = 1


Dims = tuple[tuple[int, ...] | Window, ...]
"""For each dimension of a tensor, its factors, major first. One with none stays whole."""


class Linear(NamedTuple):
    """If these operands all await a reduction of this kind, the results may await it instead."""

    kind: str
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Rule:
    """How an op may be divided among devices. Make one with `Rule.parse`.

    Operands and results are the op's ranked tensors, in order; tensors that its regions capture
    follow its operands.
    """

    factors: tuple[Factor, ...]
    operands: tuple[Dims, ...]
    results: tuple[Dims, ...]
    reductions: tuple[str | None, ...] = ()
    """For each result, the reduction that it awaits when a reduced factor is split."""
    inits: tuple[tuple[int, int], ...] = ()
    """Pairs of an operand and the result that it is folded into, which must happen only once."""
    unread: tuple[int, ...] = ()
    """Operands that give nothing but a shape."""
    linear: tuple[Linear, ...] = ()
    contraction: bool = False
    """The product of the factors is work that devices should share."""
    free: bool = False
    """The result costs nothing to make, so it is made anew in the layout of each use."""
    uniform: float | None = None
    """The value of every element, where there is one."""
    local: Callable[[Any], Sequence[Any] | None] | None = None
    """Rewrites the op for one device, where new operands and result types are not enough."""
    retypes: bool = False
    """`local` is needed only for tiles of dynamic shape."""
    traffic: Callable[[Sequence[int], Sequence[Shape]], float] | None = None
    """The bytes that `local` receives, given each factor's tile count and the results' tiles."""
    fill: Callable[[Any], Any] | None = None
    """Gives, as `local` is called, the value that windows read outside their operand."""
    padding: tuple[Shape, Shape] | None = None
    """The op only pads its operand, by so much before and after, so a window can absorb it."""
    extent: Callable[[Any, int], Any] | None = None
    """Gives the whole size of a dynamic dimension of the result, from the op's scalars."""

    @staticmethod
    def parse(
        text: str,
        *,
        whole: str = "",
        reduction: str = "sum",
        sizes: Mapping[str, int] | None = None,
        uneven: Uneven = "refuse",
        contraction: bool = False,
    ) -> Rule:
        """A rule from einsum notation, such as `"b (h d), d -> b h"`.

        A name is a factor, a parenthesis a dimension made of several, and `_` a dimension that
        stays whole. A factor that no result has is reduced by `reduction`, unless it is named in
        `whole`. `sizes` gives the sizes that the types leave open. `uneven` and `contraction` are
        described in docs/rules.md.
        """
        if not isinstance(text, str) or not isinstance(whole, str):
            raise TypeError('a rule and its `whole` are strings, as in "a b -> a b", whole="b"')
        sides = text.split("->")
        if len(sides) != 2:
            raise ValueError(f"a rule has one '->' between operands and results, unlike {text!r}")
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction is one of {', '.join(REDUCTIONS)}, not {reduction!r}")
        if uneven not in ("pad", "neutral", "trim", "refuse"):
            raise ValueError(f"uneven is pad, neutral, trim or refuse, not {uneven!r}")
        names: dict[str, int] = {}
        operands, results = (
            tuple(_parse_tensor(part, names) for part in side.split(",")) if side.strip() else ()
            for side in sides
        )
        sizes, kept = sizes or {}, whole.replace(",", " ").split()
        for name in (*kept, *sizes):
            if name not in names:
                raise ValueError(f"{name!r} is not a factor of {text!r}")
        for name, size in sizes.items():
            if not isinstance(size, Integral) or size < 0:
                raise ValueError(f"the size of {name!r} must be a whole number, not {size!r}")
        sizes, factors = {name: int(size) for name, size in sizes.items()}, []
        for name, index in names.items():
            holders = sum(any(index in dim for dim in dims) for dims in results)
            if name in kept or 0 < holders < len(results) or not results:
                factors.append(Factor(sizes.get(name), "whole"))
            elif holders:
                policy: Uneven = "pad" if uneven == "neutral" else uneven
                factors.append(Factor(sizes.get(name), "parallel", policy))
            else:
                policy = "refuse" if uneven == "pad" else uneven
                factors.append(Factor(sizes.get(name), "reduced", policy))
        reductions = (reduction,) * len(results)
        return Rule(tuple(factors), operands, results, reductions, contraction=contraction)

    def __str__(self) -> str:
        def name(index: int) -> str:
            return chr(ord("a") + index) if index < 26 else f"f{index}"

        def dim(item: tuple[int, ...] | Window) -> str:
            if isinstance(item, Window):
                return f"[{item.stride}*{name(item.factor)}{item.offset:+}:{item.extent}]"
            text = " ".join(map(name, item))
            return f"({text})" if len(item) > 1 else text or "_"

        sides = [
            ", ".join(" ".join(map(dim, dims)) or "()" for dims in side)
            for side in (self.operands, self.results)
        ]
        text = " -> ".join(sides).strip()
        for role in ("whole", "reduced"):
            if members := [name(i) for i, factor in enumerate(self.factors) if factor.role == role]:
                text += f"; {role} {' '.join(members)}"
        if any(factor.role == "reduced" for factor in self.factors):
            text += " by " + ", ".join(kind or "the op" for kind in self.reductions)
        return text


def _parse_tensor(text: str, names: dict[str, int]) -> tuple[tuple[int, ...], ...]:
    if text.strip() == "()":
        return ()
    if not text.strip():
        raise ValueError("a comma has nothing on one side; a tensor of rank 0 is written ()")
    if not re.fullmatch(r"(?:\s*(?:\w+\b|\([\w\s]*\w\s*\)))*\s*", text):
        raise ValueError(f"cannot read {text.strip()!r} as names and parenthesised groups of names")
    if any("_" in group.split() for group in re.findall(r"\(([^)]*)\)", text)):
        raise ValueError(f"in {text.strip()!r}, _ is a part of a dimension; name it in `whole`")
    return tuple(
        tuple(names.setdefault(name, len(names)) for name in (group or one).split() if name != "_")
        for group, one in re.findall(r"\(([^)]*)\)|(\w+)", text)
    )


def identity(rank: int) -> Dims:
    """The dimensions of a tensor that has factors 0 to `rank`, in order."""
    return tuple((dim,) for dim in range(rank))
