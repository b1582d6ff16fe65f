"""Pairs each library of one side with the base's, and each of its kernels with the base's."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fairlap.measure.machine_code import disassemble
from fairlap.results.records import Kernel
from fairlap.sass.builds import Built, Recipe, Use

T = TypeVar("T")


@dataclass(frozen=True)
class Pairing:
    """A library, and the one that the base uses for the same cases. Either may be absent."""

    architecture: str
    label: str
    impls: list[str]
    old: Recipe | None
    new: Recipe | None


@dataclass(frozen=True)
class KernelPair:
    old: Kernel | None
    new: Kernel | None

    @property
    def name(self) -> str:
        return next(kernel.name for kernel in (self.new, self.old) if kernel)

    @property
    def outcome(self) -> str:
        if self.old and self.new:
            return "identical" if self.old.sha256 == self.new.sha256 else "changed"
        return "added" if self.new else "removed"


def pair_libraries(base: Sequence[Use], new: Sequence[Use]) -> list[Pairing]:
    sides: dict[tuple[str, str, str], tuple[list[Recipe], list[Recipe]]]
    sides = defaultdict(lambda: ([], []))
    for side, uses in ((1, new), (0, base)):
        for use in uses:
            sides[use.architecture, use.impl, use.case][side].append(use.recipe)
    users: dict[tuple[str, Recipe | None, Recipe | None], dict[str, None]] = defaultdict(dict)
    for (architecture, impl, _), (olds, news) in sides.items():
        for pair in _paired(olds, news, [lambda one: Path(one.source).name, lambda one: None]):
            users[architecture, *pair][impl] = None
    # A case that only one side has adds nothing, if another case compares its library.
    compared = {one for _, old, now in users if old and now for one in (old, now)}
    labels = _labels([use.recipe for use in new])
    labels = _labels([use.recipe for use in base]) | labels
    return [
        Pairing(architecture, labels[shown], list(impls), old, now)
        for (architecture, old, now), impls in users.items()
        if (shown := now or old) and ((old and now) or shown not in compared)
    ]


def pair_kernels(old: Sequence[Kernel], new: Sequence[Kernel]) -> list[KernelPair]:
    """By code first, so that a kernel which was only renamed is identical."""
    keys: list[Callable[[Kernel], object]] = [
        lambda one: (one.sha256, one.name),
        lambda one: one.sha256,
        lambda one: one.name,
        lambda one: one.name.partition("<")[0],
    ]
    return sorted((KernelPair(*pair) for pair in _paired(old, new, keys)), key=lambda one: one.name)


def diffs(old: Built, new: Built, pairs: Sequence[KernelPair]) -> Iterator[list[str]]:
    """The lines of a unified diff, for each of `pairs`."""
    before, after = ({k.name: code for k, code in disassemble(one.library)} for one in (old, new))
    for pair in pairs:
        assert pair.old and pair.new
        names = f"base {pair.old.name}", f"new {pair.new.name}"
        codes = before[pair.old.name], after[pair.new.name]
        yield list(difflib.unified_diff(*codes, *names, lineterm=""))


def _paired(
    olds: Sequence[T], news: Sequence[T], keys: Sequence[Callable[[T], object]]
) -> Iterator[tuple[T | None, T | None]]:
    """Pairs those that agree in the first key, then those of the rest that agree in the next."""
    olds, news = list(olds), list(news)
    for key in keys:
        for new in list(news):
            if (old := next((one for one in olds if key(one) == key(new)), None)) is not None:
                olds.remove(old)
                news.remove(new)
                yield old, new
    yield from ((None, new) for new in news)
    yield from ((old, None) for old in olds)


def _labels(recipes: Sequence[Recipe]) -> dict[Recipe, str]:
    """The source's name, and the macros that tell its builds apart."""
    distinct, labels = set(recipes), {}
    for recipe in distinct:
        shared = set.intersection(
            *({*one.defines} for one in distinct if one.source == recipe.source)
        )
        # A policy is long, and follows from the other macros.
        macros = (one for one in recipe.defines if not one.startswith("TUNE_POLICIES="))
        own = [macro.removeprefix("TOPK_") for macro in macros if macro not in shared]
        labels[recipe] = " ".join([Path(recipe.source).name, *own])
    return labels
