"""Fills the generated parts of the README and the docs from the reference run.

A part lies between `<!-- generated: WHAT -->` and `<!-- end -->`. WHAT is a `fairlap table` command
as a user would type it, `answers`, `peers FAMILY`, `call_cost` or `lead`. `make report` runs this.
"""

import re
import shlex
from contextlib import chdir
from pathlib import Path
from statistics import geometric_mean

from typer.testing import CliRunner

from fairlap.analysis.tables import speedup_table, time_table
from fairlap.cli import app
from fairlap.report.answers import answers
from fairlap.report.call_cost import call_cost_sections
from fairlap.report.numbers import faster
from fairlap.report.peers import standings
from fairlap.report.render import to_markdown
from fairlap.results.folder import read_run
from fairlap.results.records import STOCK_CUB, TUNED_CUB

ROOT = Path(__file__).parents[1]
PART = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def lead_over_a_tuned_cub() -> str:
    times = time_table(read_run(ROOT / "results/h100-tuned/lead"))
    us = times[times["timer"] == "cold"].pivot(index="case", columns="impl", values="median_us")
    tuned = us[TUNED_CUB].fillna(us[STOCK_CUB])  # where the policy keeps the default
    before, after = (faster(geometric_mean(cub / us["native"])) for cub in (us[STOCK_CUB], tuned))
    kept = us[TUNED_CUB].isna().sum()
    return (
        f"CUB has no tuning of its own for the H100. On the {len(us)} cases of `topk_tuning`, "
        f"`native` is {before} than CUB's default, and {after} than "
        "[our tuning of it](docs/tuning.md) (cold timer)."
        + f" That tuning keeps the default in {kept} of the cases." * bool(kept)
        + "\n"
    )


def generated_pages() -> dict[Path, str]:
    run = read_run(ROOT / "results/h100")
    times = time_table(run)
    by_family = {one.family.name: one for one in standings(run, times, speedup_table(run))}

    def part(what: str) -> str:
        match shlex.split(what):
            case ["fairlap", *arguments]:
                with chdir(ROOT):
                    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
            case ["answers"]:
                return "".join(f"- **{one.question}** {one.sentence}\n" for one in answers(run))
            case ["peers", family]:
                return to_markdown([by_family[family].table()])
            case ["call_cost"]:
                return to_markdown(next(call_cost_sections(run, times)).blocks[:1])
            case ["lead"]:
                return lead_over_a_tuned_cub()
        raise ValueError(f"cannot generate {what!r}")

    return {
        page: PART.sub(lambda at: f"{at[1]}{part(at[2])}{at[3]}", page.read_text(encoding="utf-8"))
        for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    }


if __name__ == "__main__":
    for page, text in generated_pages().items():
        page.write_text(text, encoding="utf-8")
