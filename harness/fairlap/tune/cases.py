"""The experiments on which the winners are measured again."""

from collections.abc import Collection, Iterable

from msgspec.structs import fields, replace

from fairlap.benchmarks.topk.axes import Axes
from fairlap.common.files import toml_table


def unseen_cases(searched: Collection[Axes]) -> list[Axes]:
    """For each case, one with about three quarters of its rows. That keeps it in its bucket."""
    unseen: dict[Axes, None] = {}
    for axes in searched:
        rows = max((axes.rows or 0) * 3 // 4, 1)
        while (other := replace(axes, rows=rows)) in searched or other in unseen:
            rows += 1
        unseen[other] = None
    return list(unseen)


def experiment_file(title: str, cases: Iterable[Axes]) -> str:
    tables = [toml_table("", {"family": "topk", "title": title})]
    for axes in cases:
        values = ((field, getattr(axes, field.name)) for field in fields(axes))
        given = {field.name: value for field, value in values if value != field.default}
        tables.append(toml_table("[[cases]]", given))
    return "\n".join(tables)
