"""The page about the run itself: what it lacks, where it came from, and how to make it again."""

import shlex
from collections.abc import Iterator

from fairlap.analysis.caveats import gaps
from fairlap.report.blocks import Block, Bullets, Code, Link, Page, Paragraph, Section, Table
from fairlap.report.ownership import DETAILS
from fairlap.results.command import run_command
from fairlap.results.records import Header, Run

RUN_PAGE = Link("About this run", f"{DETAILS}run", "hardware, versions, and how to reproduce it")


def run_page(run: Run, warnings: list[str]) -> Page:
    calm = Paragraph("None: no noisy time, no throttling, no shared GPU and no busy host.")
    sections = [
        _provenance(run),
        Section("Reproduce this run", list(_reproduction(run.header))),
        Section("Warnings", [Bullets(warnings) if warnings else calm]),
        *([Section("Not timed", [Bullets(lacks)])] if (lacks := gaps(run)) else []),
    ]
    return Page(RUN_PAGE.target, RUN_PAGE.text, sections, RUN_PAGE.note)


def _provenance(run: Run) -> Section:
    header, made, settings = run.header, run.header.provenance, run.header.settings
    facts = {"Started": made.started, "GPU": "none used"}
    if gpu := made.gpu:
        seen = [mhz for case in run.cases if case.telemetry for mhz in case.telemetry.sm_clocks_mhz]
        facts["GPU"] = (
            f"{gpu.name}, compute capability {gpu.compute_capability}, {gpu.multiprocessors} SMs, "
            f"{gpu.l2_bytes >> 20} MiB L2, {gpu.pcie or 'unknown link'}, "
            f"driver {gpu.driver or 'unknown'}"
        )
        facts["Clocks"] = (
            f"SM {min(seen)} to {max(seen)} MHz, memory {gpu.memory_clock_mhz} MHz"
            if seen
            else "unknown"
        )
    files = [*settings.plugins, *settings.data]
    facts |= {
        "CPU": f"{made.cpu.model}, {made.cpu.cores} cores, {made.cpu.threads} threads used",
        "System": made.system,
        "Software": ", ".join(f"{name} {version}" for name, version in made.software.items()),
        **made.compilers,
        "CCCL": made.cccl or "not used",
        "Commit": made.commit or "unknown",
        "Seed": str(settings.seed),
        **{f"--{one.kind} {one.name}": f"SHA-256 {one.sha256}" for one in files},
    }
    if loads := [case.host_load for case in run.cases if case.host_load is not None]:
        facts["Host load"] = f"other processes used at most {max(loads):.0%} of the cores"
    if header.resumed:
        facts["Resumed"] = ", ".join(header.resumed)
    for number, shard in enumerate(header.merged_from, 1):
        card = f"card {shard.gpu.card}, driver {shard.gpu.driver}, " if shard.gpu else ""
        facts[f"Shard {number}"] = f"{card}{shard.cpu.model}, {shard.cpu.cores} cores"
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


def _reproduction(header: Header) -> Iterator[Block]:
    settings, commit = header.settings, header.provenance.commit_id
    checkout = [shlex.join(["git", "checkout", commit])] if commit else []
    families = header.families
    fetched = (i for f in families for i in f.implementations if i.peer)
    peers = ["fairlap peers"] if any(i.name in header.provenance.software for i in fetched) else []
    peers = peers if header.format_version > 1 else []  # the first release had no such command
    yield Code("\n".join([*checkout, *peers, run_command(header, "--report")]))
    if header.provenance.is_dirty:
        yield Paragraph("The checkout had changes that are not in that commit.")
    own_files = settings.data or settings.plugins or settings.cccl
    if own_files or any("." in name for name in settings.experiments):
        yield Paragraph("The files that it names are not stored with the run.")
