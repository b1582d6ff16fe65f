"""The tables of `fairlap sass`, and the diffs that go with them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fairlap.report.blocks import Block, Bullets, Paragraph, Section, Table
from fairlap.report.numbers import count
from fairlap.sass.builds import Built, Recipe
from fairlap.sass.survey import KernelPair, Pairing, diffs, pair_kernels

_FIGURES = {
    "registers": "registers",
    "spilled B": "spilled_bytes",
    "stack B": "stack_bytes",
    "shared B": "shared_bytes",
    "instructions": "instructions",
}
_HASH_DIGITS = 8


@dataclass(frozen=True)
class Row:
    pairing: Pairing
    kernels: KernelPair
    seconds: list[float]  # of the base's build and the new one, or of the one that there is
    outcome: str
    diff: list[str] | None = None

    @property
    def diff_name(self) -> str:
        assert self.kernels.old and self.kernels.new
        hashes = (one.sha256[:_HASH_DIGITS] for one in (self.kernels.old, self.kernels.new))
        function = re.sub(r"\W.*", "", self.kernels.name)
        return f"{self.pairing.architecture}.{function}.{'-'.join(hashes)}.diff"


def rows_of(pairings: Sequence[Pairing], builds: Mapping[Recipe, Built | str]) -> Iterator[Row]:
    for pairing in pairings:
        old, new = (builds[one] if one else None for one in (pairing.old, pairing.new))
        if isinstance(new, str):
            continue
        base_failed = isinstance(old, str)
        old = None if isinstance(old, str) else old
        pairs = pair_kernels(old.kernels if old else [], new.kernels if new else [])
        changed = [pair for pair in pairs if pair.outcome == "changed"]
        found = diffs(old, new, changed) if old and new else iter(())
        seconds = [one.seconds for one in (old, new) if one]
        for pair in pairs:
            outcome = "not compared" if base_failed else pair.outcome
            yield Row(pairing, pair, seconds, outcome, next(found) if pair in changed else None)


def sass_section(
    rows: Sequence[Row], notes: Sequence[str], problems: Sequence[str], *, has_base: bool
) -> Section:
    blocks: list[Block] = [Paragraph(note) for note in notes]
    blocks += [Bullets([f"Not reported: {problem}" for problem in problems])] * bool(problems)
    outcomes = Counter(row.outcome for row in rows)
    title = count(len(rows), "kernel")
    if has_base:
        title += ": " + ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
        same = [row for row in rows if row.outcome == "identical"]
        other = [row for row in rows if row.outcome != "identical"]
        tables = [
            _table("Differences", other, True),
            replace(_table("Identical", same), folded=True),
        ]
    else:
        tables = [_table("Kernels", rows)]
    blocks += [table for table in tables if table.rows]
    return Section(f"fairlap sass, {title}{', INCOMPLETE' * bool(problems)}", blocks)


def _table(caption: str, rows: Sequence[Row], with_changes: bool = False) -> Table:
    header = ["GPU", "used by", "library", "kernel", "change" if with_changes else "code"]
    cells = []
    for row in sorted(rows, key=lambda row: (len(name := row.pairing.architecture), name)):
        kernels = [one for one in (row.kernels.old, row.kernels.new) if one]
        cells.append(
            [
                *(row.pairing.architecture, ", ".join(row.pairing.impls), row.pairing.label),
                row.kernels.name,
                _change(row) if with_changes else kernels[0].sha256[:_HASH_DIGITS],
                *(
                    _before_and_after([f"{getattr(one, field):,}" for one in kernels])
                    for field in _FIGURES.values()
                ),
                _before_and_after([f"{seconds:.0f}" for seconds in row.seconds]),
            ]
        )
    return Table(caption, [*header, *_FIGURES, "compile s"], cells, labels=len(header))


def _before_and_after(texts: list[str]) -> str:
    return " → ".join(dict.fromkeys(texts))


def _change(row: Row) -> str:
    if row.diff is None:
        return row.outcome
    signs = Counter(line[0] for line in row.diff[2:])
    return f"+{signs['+']:,} -{signs['-']:,} lines" if row.diff else "only scheduling or jumps"
