"""A comparison as a verdict and a few tables, for a terminal or a pull request."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from fairlap.analysis.caveats import incompleteness, is_disturbed
from fairlap.analysis.change import Change
from fairlap.analysis.compare import (
    FAILING_GAPS,
    UNPLANNED,
    Comparison,
    SpeedupChange,
    TimeChange,
    describe_doubts,
)
from fairlap.analysis.series import model, on_same_card
from fairlap.analysis.versions import (
    CCCL,
    FAIRLAP,
    Version,
    changed_platform,
    changed_sources,
    sources_of,
)
from fairlap.report.blocks import Block, Paragraph, Section, Table
from fairlap.report.numbers import count, number, speedup_text, with_interval
from fairlap.results.records import Header

SHORT_TABLE_ROWS, _MAX_PASSING_ROWS = 10, 150
_NOT_JUDGED = "not judged"
_MACHINE_CODE = {True: "identical", False: "changed", None: ""}


def comparison_section(comparison: Comparison, *, everything: bool = False) -> Section:
    """Without `everything`, only what changed, and the largest changes first."""
    blocks: list[Block] = [Paragraph(text) for text in _summary(comparison)]
    for table in _tables(comparison, everything):
        if not everything and len(table.rows) > SHORT_TABLE_ROWS:
            caption = f"{table.caption}: the first {SHORT_TABLE_ROWS} of {len(table.rows)}"
            table = replace(table, caption=caption, rows=table.rows[:SHORT_TABLE_ROWS])
        if table.rows:
            blocks.append(table)
    return Section(_verdict(comparison), blocks)


def comment_section(comparison: Comparison, *, everything: bool = False) -> Section:
    """The same for a pull request, where a pass shows its times too."""
    section = comparison_section(comparison, everything=everything)
    if not (everything or comparison.failed or comparison.obstacles):
        section.blocks.append(_passing_times(comparison))
    return section


def _describe_run(header: Header, changed: Collection[str]) -> str:
    """CCCL is named only where it is among the sources that `changed`."""
    sources = sources_of(header)
    own = sources.pop(FAIRLAP, Version(header.provenance.started)).text
    others = [
        f"{part} at {one.text}" for part, one in sources.items() if part != CCCL or part in changed
    ]
    return f"{own} with {' and '.join(others)}" if others else own


def describe_failure(comparison: Comparison) -> str:
    slower = {time.key[:2] for time in comparison.regressions}
    causes = [f"{count(len(slower), 'case')} slower"] if slower else []
    for kind in FAILING_GAPS:
        if cases := {(gap.experiment, gap.case) for gap in comparison.gaps if gap.kind == kind}:
            causes.append(f"{count(len(cases), 'case')} {kind}")
    return ", ".join(causes)


def _verdict(comparison: Comparison) -> str:
    if comparison.obstacles:
        return "fairlap: NO VERDICT"
    if comparison.failed:
        return f"fairlap: FAILED, {describe_failure(comparison)}"
    return "fairlap: no regression"


def _summary(comparison: Comparison) -> Iterator[str]:
    base, new = comparison.base.header, comparison.new.header
    where = " and ".join(dict.fromkeys([model(base), model(new)]))
    if base.provenance.gpu and new.provenance.gpu:
        where += ", one card" if on_same_card(base, new) else ", not known to be one card"
    verdicts = Counter(map(_outcome, (time for time in comparison.times if time.gated)))
    tally = ", ".join(f"{verdicts[one]} {one}" for one in ("slower", "faster", "same", "undecided"))
    tally += f", {verdicts[_NOT_JUDGED]} {_NOT_JUDGED}" * (_NOT_JUDGED in verdicts)
    changed = {one.part for one in changed_sources(base, new)}
    yield (
        f"{_describe_run(new, changed)} against {_describe_run(base, changed)}, on {where}. "
        f"Of {count(verdicts.total(), 'gated time')}: {tally}."
    )
    for why in comparison.obstacles or (() if comparison.forced else describe_doubts(comparison)):
        yield f"Not judged: {why}."
    if verdicts["undecided"] > verdicts.total() / 4:
        yield "With this many undecided, a slowdown may hide. Use full runs on a quiet machine."
    if slower := sum(not one.gated and one.change.direction > 0 for one in comparison.times):
        yield f"Slower too, but not gated: {count(slower, 'time')}."
    if unchanged := sum(time.same_code is True for time in comparison.regressions):
        yield (
            f"The machine code is identical for {unchanged} of the {len(comparison.regressions)} "
            "slower times. For those, look at the host's launch code, or at the machine."
        )
    yield from _circumstances(comparison)
    if any(gap.reason == UNPLANNED for gap in comparison.gaps):
        yield "To gate only what the new run was asked to measure, pass --subset."
    if comparison.forced:
        yield f"Compared only because of --force: {'; '.join(comparison.forced)}."


def _outcome(time: TimeChange) -> str:
    return _NOT_JUDGED if time.doubt else time.change.verdict()


def _circumstances(comparison: Comparison) -> Iterator[str]:
    """What else than the code may be behind a change, or may hide one."""
    for name, run in (("base", comparison.base), ("new", comparison.new)):
        if lack := incompleteness(run):
            yield f"The {name} run is incomplete: {lack}."
        if run.header.settings.quick:
            yield f"The {name} run was --quick, with too few rounds to show a small change."
        if disturbed := sum(map(is_disturbed, run.cases)):
            cases = count(disturbed, "case")
            yield f"In the {name} run the GPU was throttled or shared in {cases}."
    was = {file.name: file.sha256 for file in comparison.base.header.settings.plugins}
    for file in comparison.new.header.settings.plugins:
        if was.get(file.name, file.sha256) != file.sha256:
            yield f"The plug-in {file.name} changed between the runs."
    if changed := changed_platform(comparison.base.header, comparison.new.header):
        yield f"Also changed: {'; '.join(map(str, changed))}."


def _tables(comparison: Comparison, everything: bool) -> Iterator[Table]:
    yield _gap_table(comparison, "Newly wrong or missing", failing=True)
    gated = [time for time in comparison.times if time.gated]
    others = [time for time in comparison.times if not time.gated]
    speedups = comparison.speedups
    if everything:
        yield _time_table("Gated times", gated)
    else:
        gated.sort(key=lambda time: -time.change.ratio)
        doubted = [time for time in gated if time.doubt]
        gated = [time for time in gated if not time.doubt]
        others = [time for time in others if time.change.direction]
        speedups = [one for one in speedups if one.change.direction]
        speedups.sort(key=lambda one: one.change.ratio)
        yield _time_table("Slower", [time for time in gated if time.change.direction > 0])
        yield _time_table("Not judged", doubted)
        faster = [time for time in reversed(gated) if time.change.direction < 0]
        yield replace(_time_table("Faster", faster), folded=True)
        suspect = [
            time
            for time in gated
            if not time.change.direction and time.change.ratio > time.change.margin
        ]
        yield replace(_time_table("Undecided, and possibly slower", suspect), folded=True)
    yield _speedup_table(speedups)
    yield replace(_time_table("Not gated: host times, peers and references", others), folded=True)
    yield _gap_table(comparison, "Not compared", failing=False)


def _passing_times(comparison: Comparison) -> Table:
    """GitHub refuses a comment of over 65,536 characters, so a long table is cut."""
    times = [time for time in comparison.times if time.gated]
    caption = "Gated times"
    if len(times) > _MAX_PASSING_ROWS:
        caption += f": the {_MAX_PASSING_ROWS} that rose most, of {len(times):,}"
        times = sorted(times, key=lambda time: -time.change.ratio)[:_MAX_PASSING_ROWS]
    return replace(_time_table(caption, times), folded=True)


def _ratio(change: Change) -> str:
    return with_interval(change.ratio, change.low, change.high, digits=3 + (change.ratio >= 1))


def _time_table(caption: str, times: list[TimeChange]) -> Table:
    header = ["verdict", "experiment", "case", "implementation", "timer"]
    has_code = any(one.same_code is not None for one in times)
    header += ["machine code"] * has_code
    rows = [
        [
            one.change.verdict(),
            *one.key,
            *[_MACHINE_CODE[one.same_code]] * has_code,
            number(one.base_us),
            number(one.new_us),
            _ratio(one.change),
        ]
        for one in times
    ]
    return Table(caption, [*header, "base µs", "new µs", "new ÷ base"], rows, labels=len(header))


def _speedup_table(speedups: list[SpeedupChange]) -> Table:
    header = ["verdict", "moved by", "experiment", "case", "speedup", "timer", "base", "new"]
    rows = [
        [
            one.change.verdict(up="faster", down="slower"),
            one.cause if one.change.direction else "",
            *(one.key.experiment, one.key.case, f"{one.key.impl} over {one.baseline}"),
            *(one.key.timer, speedup_text(one.base), speedup_text(one.new), _ratio(one.change)),
        ]
        for one in speedups
    ]
    return Table("Speedups", [*header, "new ÷ base"], rows, labels=6, folded=True)


def _gap_table(comparison: Comparison, caption: str, *, failing: bool) -> Table:
    """A row for each reason in each experiment."""
    groups = defaultdict(list)
    for gap in comparison.gaps:
        if (gap.kind in FAILING_GAPS) == failing:
            groups[gap.kind, gap.experiment, gap.reason].append(gap)
    rows = []
    for (kind, experiment, reason), gaps in groups.items():
        cases = _some([gap.case for gap in gaps], "case")
        rows.append(
            [kind, experiment, cases, _some([gap.impl for gap in gaps], "implementation"), reason]
        )
    rows.sort(key=lambda row: row[0] != "newly wrong")
    header = ["outcome", "experiment", "case", "implementation", "why"]
    return Table(caption, header, rows, labels=5, folded=not failing)


def _some(names: list[str], noun: str) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct) if len(distinct) <= 2 else count(len(distinct), noun)
