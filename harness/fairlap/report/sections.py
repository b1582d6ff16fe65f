"""What a report says, and in what order."""

import re
from collections.abc import Iterator

import pandas as pd

from fairlap.analysis.caveats import caveats
from fairlap.analysis.intervals import CONFIDENCE
from fairlap.analysis.tables import part_table, speedup_table, time_table
from fairlap.report import tables
from fairlap.report.blocks import Block, Bullets, Figure, Paragraph, Section, Table
from fairlap.report.figures import draw_experiment
from fairlap.results.records import ExperimentInfo, Run

_HOW_TO_READ = [
    "cold is device time around one call, with L2 flushed and the host's launch cost hidden.",
    "warm is device time per call in a CUDA graph of back-to-back calls.",
    "wall is host time from the call to the result being ready. It is the only timer for CPU "
    "code, so every CPU against GPU speedup uses it on both sides.",
    "launches counts the nodes that one call adds to a captured graph.",
    f"A figure is a median, with its {CONFIDENCE:.0%} bootstrap interval in brackets. The interval "
    "covers noise within this run; another run or machine differs by more.",
    "A speedup is the baseline's time over the implementation's. Under 1×, the baseline wins.",
    "Every timed implementation matched an independent oracle before and after timing. A "
    "reference does not do the whole job, so it is in no speedup.",
]


def hardware(run: Run) -> str:
    gpu, cpu = run.header.provenance.gpu, run.header.provenance.cpu
    host = f"{cpu.model} ({cpu.cores} cores)"
    return f"{gpu.name} and {host}" if gpu else host


def sections(run: Run) -> Iterator[Section]:
    times, speedups, parts = time_table(run), speedup_table(run), part_table(run)
    if found := caveats(run):
        yield Section("Read this first", [Bullets(found)])
    yield _summary(run, speedups)
    yield _key(run)
    for experiment in run.header.experiments:
        own = (frame[frame["experiment"] == experiment.name] for frame in (times, speedups, parts))
        yield _experiment(run, experiment, *own)
    yield _provenance(run)


def _summary(run: Run, speedups: pd.DataFrame) -> Section:
    found = [tables.summary(family, speedups) for family in run.header.families]
    blocks: list[Block] = [table for table in found if table.rows]
    text = (
        "Over every case in this run, less those with no work to do and those that repeat an "
        "earlier one's input. A case counts as slower where its whole interval is under 1×."
        if blocks
        else "No implementation was timed beside one of its baselines, so there is no speedup."
    )
    note = run.header.settings.note
    return Section("Summary", [Paragraph(text), *blocks, *([Paragraph(note)] if note else [])])


def _key(run: Run) -> Section:
    blocks: list[Block] = [Bullets(_HOW_TO_READ)]
    for family in run.header.families:
        rows = [
            [i.name, tables.role(i.name, i.reference, family.baselines), i.covers, i.summary]
            for i in family.implementations
        ]
        header = ["implementation", "role", "its time covers", "what it is"]
        blocks.append(Table(f"{family.name}: implementations", header, rows, labels=4))
    return Section("How to read the figures", blocks)


def _experiment(
    run: Run,
    experiment: ExperimentInfo,
    times: pd.DataFrame,
    speedups: pd.DataFrame,
    parts: pd.DataFrame,
) -> Section:
    cases = [case for case in run.cases if case.experiment == experiment.name]
    axes_of = {case.case: case.axes for case in cases}
    fixed = ", ".join(
        f"{axis} {value}"
        for axis, value in next(iter(axes_of.values()), {}).items()
        if axis not in experiment.swept and value is not None
    )
    blocks: list[Block] = [Paragraph(experiment.description)] if experiment.description else []
    if fixed:
        blocks.append(Paragraph(f"Fixed: {fixed}."))
    if early := [
        f"{case.case} ({100 * case.needed_bytes / case.valid_bytes:.2g}%)"
        for case in cases
        if case.needed_bytes < case.valid_bytes / 2
    ]:
        blocks.append(
            Paragraph(f"These need to read only part of their input: {', '.join(early)}.")
        )
    timed = times[times["status"] == "ok"]
    if len(timed):
        family = next(one for one in run.header.families if one.name == experiment.family)
        svg = draw_experiment(experiment, family, timed, axes_of, hardware(run))
        blocks.append(Figure(_figure_file(experiment), f"{experiment.title}: times", svg))
    else:
        blocks.append(Paragraph("Nothing was timed. The top of this report says why."))
    blocks += [*tables.time_tables(times), *tables.speedup_tables(speedups)]
    blocks += tables.part_tables(parts)
    named = experiment.title == experiment.name
    return Section(experiment.title if named else f"{experiment.title} ({experiment.name})", blocks)


def _figure_file(experiment: ExperimentInfo) -> str:
    """Safe as a path and as a link, and different for different names."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda odd: f"-{ord(odd[0]):x}-", experiment.name)
    return f"figures/{name}.svg"


def _provenance(run: Run) -> Section:
    header, made, settings = run.header, run.header.provenance, run.header.settings
    facts = {"Started": made.started, "GPU": "none used"}
    if gpu := made.gpu:
        seen = [mhz for case in run.cases if case.telemetry for mhz in case.telemetry.sm_clocks_mhz]
        facts["GPU"] = (
            f"{gpu.name}, compute capability {gpu.compute_capability}, {gpu.multiprocessors} SMs, "
            f"{gpu.l2_bytes >> 20} MiB L2, driver {gpu.driver or 'unknown'}"
        )
        facts["Clocks"] = (
            f"SM {min(seen)} to {max(seen)} MHz, memory {gpu.memory_clock_mhz} MHz"
            if seen
            else "unknown"
        )
    facts |= {
        "CPU": f"{made.cpu.model}, {made.cpu.cores} cores, {made.cpu.threads} threads used",
        "System": made.system,
        "Software": ", ".join(f"{name} {version}" for name, version in made.software.items()),
        **made.compilers,
        "CCCL": made.cccl or "not used",
        "Commit": made.commit or "unknown",
        "Seed": str(settings.seed),
        **{f"--{one.kind} {one.name}": f"SHA-256 {one.sha256}" for one in settings.data},
    }
    if header.elapsed_s is not None and header.peak_host_bytes is not None:
        facts["Cost"] = f"{header.elapsed_s:.0f} s, {header.peak_host_bytes / 1e9:.1f} GB of memory"
    hashes = [[name, digest] for name, digest in made.kernel_sha256.items()]
    return Section(
        "Provenance",
        [
            Table("This run", ["item", "value"], [list(fact) for fact in facts.items()], labels=2),
            Table("Kernel sources", ["file", "SHA-256"], hashes, labels=2, folded=True),
        ],
    )
