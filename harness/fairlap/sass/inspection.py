"""The work of `fairlap sass`: list both sides' builds, compile them, and report."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fairlap.common.git import commit_of
from fairlap.common.paths import CHECKOUT
from fairlap.common.spelling import find, resolve
from fairlap.common.watchdog import on_every_core
from fairlap.errors import FairlapError, without_folders
from fairlap.jit.architectures import capability_of, known_to_nvcc
from fairlap.report.blocks import Section
from fairlap.report.numbers import count
from fairlap.run.plugins import load_catalog
from fairlap.run.sides import Side
from fairlap.sass.builds import Built, Listing, Recipe, Use, build_recipe, list_builds
from fairlap.sass.report import rows_of, sass_section
from fairlap.sass.survey import pair_libraries
from fairlap.sass.tunings import tuned_for

_TESTED_ARCHITECTURES = ("sm_80", "sm_90", "sm_100")


@dataclass(frozen=True)
class Inspection:
    section: Section
    diffs: dict[str, str]  # by file name
    problems: list[str]  # why something that was asked for is not reported


def inspect(
    base: Side | None,
    new: Side,
    only: Sequence[str],
    overrides: Sequence[str],
    architectures: Sequence[str],
    problems: Sequence[str] = (),
) -> Inspection:
    """No `architectures` means the tested ones, and those that either side's CUB tunes for."""
    capabilities = {name: capability_of(name) for name in architectures or known_to_nvcc()}
    listing = partial(list_builds, overrides=overrides, only=only, capabilities=capabilities)
    if (now := listing(new)).error:
        raise FairlapError(now.error)
    unused = list(_unused(now.uses, only, new.plugins))
    if not now.uses:
        nothing = "these experiments use no CUDA library of their own. Name others."
        raise FairlapError(" ".join(unused) or nothing)
    then, problems = listing(base) if base else Listing(), [*problems, *unused]
    if base and then.error:
        problems.append(f"{base.name}: {then.error.removeprefix('--cccl: ')}")
        base = None

    notes = [_origin(now, then, base)]
    if architectures:
        notes += _absences(now.uses, architectures)
    else:
        tuned = _tunings([*now.uses, *then.uses])
        notes += _absences(now.uses, _TESTED_ARCHITECTURES)
        notes += _unbuildable(set[str]().union(*tuned.values()))
        now, then = _where_tested_or_tuned(now, tuned), _where_tested_or_tuned(then, tuned)

    recipes = dict.fromkeys(use.recipe for use in (*now.uses, *then.uses))
    print(f"fairlap: reading {count(len(recipes), 'build')}", file=sys.stderr, flush=True)
    builds = on_every_core(build_recipe, recipes)
    problems += _build_errors(new.name, now.uses, builds)
    problems += _build_errors(base.name, then.uses, builds) if base else ()
    rows = list(rows_of(pair_libraries(then.uses, now.uses), builds))
    return Inspection(
        sass_section(rows, notes, [*map(without_folders, problems)], has_base=bool(base)),
        {row.diff_name: "\n".join([*row.diff, ""]) for row in rows if row.diff},
        problems,
    )


def _tunings(uses: Sequence[Use]) -> dict[str, set[str]]:
    """By implementation, since the two sides may build one from different sources."""
    tuned: dict[str, set[str]] = defaultdict(set)
    for impl, recipe in {(use.impl, use.recipe) for use in uses}:
        tuned[impl] |= tuned_for(recipe)
    return tuned


def _where_tested_or_tuned(listing: Listing, tuned: Mapping[str, set[str]]) -> Listing:
    kept = (
        use
        for use in listing.uses
        if use.architecture in {*_TESTED_ARCHITECTURES, *tuned[use.impl]}
    )
    return replace(listing, uses=tuple(kept))


def _unbuildable(tuned: set[str]) -> Iterator[str]:
    if names := sorted(tuned.difference(known_to_nvcc())):
        yield f"CUB also tunes for {' and '.join(names)}, which this nvcc cannot build."


def _unused(uses: Sequence[Use], only: Sequence[str], plugins: Sequence[Path]) -> Iterator[str]:
    """A line for each implementation that was asked for, and has nothing to show."""
    for name in only:
        if not find(name, {use.impl for use in uses}):
            families = load_catalog(plugins).families.values()
            known = {impl.name: impl for one in families for impl in one.implementations}
            impl = known[resolve("implementation for --only", name, known)]
            yield (
                f"{impl.name} has no CUDA library for these cases, architectures and CCCL. "
                f"It is: {impl.summary}"
            )


def _build_errors(
    side: str, uses: Sequence[Use], builds: Mapping[Recipe, Built | str]
) -> list[str]:
    """One line for each error, however many builds have it."""
    where: dict[str, dict[str, None]] = {}
    for use in uses:
        if isinstance(error := builds[use.recipe], str):
            where.setdefault(error, {})[use.architecture] = None
    return [f"{side}, on {', '.join(names)}: {error}" for error, names in where.items()]


def _origin(now: Listing, then: Listing, base: Side | None) -> str:
    commit = CHECKOUT and commit_of(CHECKOUT)
    own = f"fairlap {commit[:10]}{'-dirty' * commit.endswith('-dirty')}, " if commit else ""
    text = f"Built with {own}{now.uses[0].recipe.compiler.version} and CCCL {now.cccl}."
    if not base:
        return text
    if then.cccl != now.cccl or base.name.endswith("CCCL"):
        return f"{text} The base has CCCL {then.cccl}."
    return f"{text} The base is {base.name}."


def _absences(uses: Sequence[Use], architectures: Sequence[str]) -> Iterator[str]:
    for architecture in architectures:
        served = {(use.impl, use.case) for use in uses if use.architecture == architecture}
        if lacking := [use for use in uses if (use.impl, use.case) not in served]:
            impls = ", ".join(dict.fromkeys(use.impl for use in lacking))
            cases = count(len({use.case for use in lacking}), "case")
            yield f"On {architecture}, {cases} cannot be run by {impls}."
