"""Joins the shards of a sweep into one run."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from fairlap.errors import FairlapError
from fairlap.results.folder import HEADER, read_run
from fairlap.results.records import Header, Run
from fairlap.results.sameness import differences

_NAMED_SHARDS = 20


def merge(folders: Sequence[Path]) -> Run:
    shards = _read_shards(folders)
    header = _merged_header([shard.header for shard in shards])
    cases = {case.place: case for shard in shards for case in shard.cases}
    return Run(header, [cases[place] for place in header.planned])


def _read_shards(folders: Sequence[Path]) -> list[Run]:
    """Returns the shards in order, and refuses a set with one missing or incomplete."""
    # A shard that never began may have left an empty folder.
    begun = [folder for folder in folders if (folder / HEADER).exists() or not folder.is_dir()]
    folders = begun or folders
    runs = [read_run(folder) for folder in folders]
    found: dict[int, tuple[Path, Run]] = {}
    count = 0
    for folder, run in zip(folders, runs, strict=True):
        if not run.header.settings.shard:
            raise FairlapError(f"{folder} is not a shard. Give runs that were made with --shard.")
        number, among = run.header.settings.shard
        count = count or among
        differing = differences(runs[0].header, run.header, as_shards=True)
        if among != count:
            differing.append(f"the number of shards, {count} and {among}")
        if differing:
            raise FairlapError(
                f"{folders[0]} and {folder} do not belong together: they differ in "
                f"{', '.join(differing)}. Run every shard with one command."
            )
        if number in found:
            raise FairlapError(
                f"{found[number][0]} and {folder} are both shard {number}. Keep one."
            )
        found[number] = folder, run

    faults = [
        f"{folder} is incomplete, so finish it with --resume"
        for folder, run in found.values()
        if set(run.header.planned) - {case.place for case in run.cases}
    ]
    if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in found]:
        more = f" and {rest:,} more" if (rest := len(missing[_NAMED_SHARDS:])) else ""
        faults.insert(0, f"missing shards: {', '.join(missing[:_NAMED_SHARDS])}{more}")
    if faults:
        raise FairlapError(f"{'; '.join(faults)}.")
    return [found[number][1] for number in sorted(found)]


def _merged_header(headers: Sequence[Header]) -> Header:
    first, origins = headers[0], [header.provenance for header in headers]
    made = replace(first.provenance, started=min(origin.started for origin in origins))
    # The shards used different GPUs. Record none, so that `compare` uses the cross-GPU tolerance.
    if made.gpu and len({origin.gpu and origin.gpu.card for origin in origins}) > 1:
        made.gpu = replace(made.gpu, card=None)
    return replace(
        first,
        provenance=made,
        settings=replace(first.settings, shard=None),
        elapsed_s=None,
        peak_host_bytes=None,
        resumed=sorted(time for header in headers for time in header.resumed),
        merged_from=origins,
        kernels={code: found for header in headers for code, found in header.kernels.items()},
    )
