"""Stored runs with made-up times, for the code that reads runs."""

from pathlib import Path

import numpy as np

from fairlap.measure.timing.sampling import FULL
from fairlap.results import records
from fairlap.results.folder import write_run

# name: (µs, device, role)
IMPLS = {
    "fast": (30, "cuda", {}),
    "old": (90, "cuda", {}),
    "theirs": (200, "cuda", {"peer": True}),
    "host": (400, "cpu", {}),
    "read_floor": (20, "cuda", {"reference": True}),
}


def make_run(
    scale=None,
    *,
    seed=0,
    cases=3,
    noise=0.003,
    rounds=15,
    gpu="H100",
    card="a",
    day=1,
    draw=None,
    only=IMPLS,
):
    """`scale` multiplies times by implementation, and `draw(shape)` replaces the normal noise."""
    draw = draw or np.random.default_rng(seed).standard_normal

    def measure(name, timer):
        us, device, _ = IMPLS[name]
        if device == "cuda" and not gpu:
            return records.Measurement(impl=name, timer=timer, status="skipped", missing="gpu")
        times = us * (scale or {}).get(name, 1) * np.exp(noise * draw((rounds, 1)))
        return records.Measurement(
            impl=name, timer=timer, status="ok", resolution_us=0.001, rounds=times.tolist()
        )

    found = [
        records.CaseRecord(
            family="f",
            experiment="sweep",
            case=f"size={size}",
            axes={"size": size},
            seed=0,
            input_sha256=str(size),
            valid_bytes=size * 10**6,
            needed_bytes=size * 10**6,
            measurements=[
                measure(name, timer)
                for name, (_, device, _) in IMPLS.items()
                if name in only
                for timer in (["cold", "warm", "wall"] if device == "cuda" else ["wall"])
            ],
        )
        for size in range(1, cases + 1)
    ]
    return records.Run(_header([case.case for case in found], gpu, card, day), found)


def void(case, impl, status, missing=""):
    for one in case.measurements:
        if one.impl == impl:
            one.status, one.missing, one.reason, one.rounds = status, missing, "for a reason", []


def save(run, folder):
    write_run(run, folder)
    return folder


def _header(cases, gpu, card, day):
    sizes = {"multiprocessors": 1, "memory_bytes": 1, "l2_bytes": 1}
    impls = [
        records.ImplementationInfo(
            name=name, summary=name, device=device, covers="compute", **{"reference": False} | role
        )
        for name, (_, device, role) in IMPLS.items()
    ]
    return records.Header(
        provenance=records.Provenance(
            started=f"2026-01-{day:02}T00:00:00+00:00",
            gpu=gpu and records.Gpu(name=gpu, compute_capability="9.0", card=card, **sizes),
            cpu=records.Cpu(model="Xeon", cores=1, threads=1, memory_bytes=1),
            system="Linux",
            software={},
            compilers={},
            cccl=None,
            commit=f"commit{day:02}",
            kernel_sha256={},
        ),
        settings=records.Settings(seed=0, quick=False, sampling=FULL, only=[], data=[], note=""),
        families=[
            records.FamilyInfo(
                name="f", implementations=impls, baselines=["host", "theirs", "old"], units={}
            )
        ],
        experiments=[
            records.ExperimentInfo(
                name="sweep", family="f", title="Sweep", description="", swept=["size"], cases=cases
            )
        ],
    )


def pages_in(folder):
    """The Markdown of all of a report's pages."""
    return "".join(page.read_text() for page in sorted(Path(folder).rglob("*.md")))


def observe(run, mhz=1980, **seen):
    for case in run.cases:
        case.telemetry = records.Telemetry(sm_clocks_mhz=[mhz], **seen)
