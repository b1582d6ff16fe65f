"""Replays a trace once for each setting that the flags ask for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

from msgspec import Meta

from fairlap.benchmarks.ngram.axes import Threshold
from fairlap.benchmarks.ngram.padding import Suspicion, cleaned, suspicions
from fairlap.benchmarks.ngram.trace import Request, read_requests
from fairlap.common.spelling import as_type, folded, resolve
from fairlap.errors import FairlapError
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.provenance import cpu_model
from fairlap.measure.timing.device import why_no_gpu
from fairlap.measure.timing.telemetry import current_gpu_id, describe_gpu
from fairlap.ngram.backends import BACKENDS, DEFAULTS, LOOKUP_BACKENDS
from fairlap.ngram.lookup import Occurrence
from fairlap.replay.chat import ChatTemplate
from fairlap.replay.drafters import Setting
from fairlap.replay.engine import Engine, Tally
from fairlap.replay.tokenizer import load_tokenizer, special_token_remover
from fairlap.run.recording import Progress

MAX_SETTINGS = 200
_NEARLY_FULL = 0.75
_Size = Annotated[int, Meta(ge=1, le=1024)]
_TokenId = Annotated[int, Meta(ge=0, le=2**63 - 1)]


@dataclass(frozen=True)
class Sweep:
    trace: str
    requests: int
    batch: int
    impl: str
    hardware: str
    tallies: dict[Setting, Tally]
    warnings: Sequence[str] = ()


def settings_of(
    sizes: Sequence[str], drafts: Sequence[str], thresholds: Sequence[str], match: str | None
) -> list[Setting]:
    axes = _values("--n", sizes), _values("--k", drafts), _values("--threshold", thresholds)
    if (count := len(axes[0]) * len(axes[1]) * len(axes[2])) > MAX_SETTINGS:
        raise FairlapError(f"{count:,} settings, over the limit of {MAX_SETTINGS}. Sweep fewer.")
    if match and axes[2] != [None]:
        raise FairlapError("--match replays prompt_lookup, which has no budget. Drop --threshold.")
    match = match and resolve("--match", match, get_args(Occurrence))
    return list(itertools.starmap(Setting, itertools.product(*axes, [match])))


def _values(flag: str, given: Sequence[str]) -> list[int | None]:
    is_budget = flag == "--threshold"
    try:
        values = {
            None
            if is_budget and folded(text) == "none"
            else as_type(text, Threshold if is_budget else _Size)
            for text in given
        }
    except FairlapError as error:
        raise FairlapError(f"{flag}: {error}") from None
    if not values:
        raise FairlapError(f"{flag} has no value. Give one, or several with commas.")
    return sorted(values, key=lambda value: (value is None, value))


def sweep(
    trace: Path,
    tokenizer: str | None,
    settings: Sequence[Setting],
    batch: int,
    impl: str | None,
    progress: Progress,
    *,
    eos: Sequence[str] = (),
    drop_prompt: bool = False,
    drop_completion: bool = False,
) -> Sweep:
    no_gpu = why_no_gpu()
    known = LOOKUP_BACKENDS if settings[0].match else BACKENDS
    impl = resolve("--impl", impl or DEFAULTS["cpu" if no_gpu else "cuda"], known)
    on_gpu = BACKENDS[impl].device == "cuda"
    if on_gpu and no_gpu:
        raise FairlapError(f"{impl} cannot run: {no_gpu}. Pass --impl cpu_tuned.")
    ends = [_token(text) for text in eos]
    requests = [
        cleaned(one, ends, drop_prompt=drop_prompt, drop_completion=drop_completion)
        for one in _read(trace, tokenizer)
    ]
    warnings = [_warning(one) for one in suspicions(requests)]
    tallies: dict[Setting, Tally] = {}
    with gpu_lock(current_gpu_id() if on_gpu else None):
        engine = Engine(requests, batch, impl)
        for one in settings:
            progress(str(one), len(tallies), len(settings))
            tallies[one] = engine.replay(one)
    if short := len(requests) - len(engine.requests):
        warnings.append(
            f"Left out: {short:,} of the {len(requests):,} requests, whose completions have fewer "
            "than two tokens."
        )
    warnings += _loose_budget(tallies, batch)
    hardware = describe_gpu().name if on_gpu else cpu_model()
    return Sweep(trace.name, len(engine.requests), engine.batch, impl, hardware, tallies, warnings)


def _read(trace: Path, tokenizer: str | None) -> list[Request]:
    if not tokenizer:
        return read_requests(trace)
    encode, turns = load_tokenizer(tokenizer), ChatTemplate(tokenizer).turns
    return read_requests(trace, encode, turns, special_token_remover(tokenizer))


def _loose_budget(tallies: dict[Setting, Tally], batch: int) -> list[str]:
    """Warns if a budget that would limit a full batch was shared among far fewer requests."""
    mean_rows = [
        tally.steps / tally.calls
        for one, tally in tallies.items()
        if one.threshold is not None and one.threshold < batch * (one.k + 1)
    ]
    if not mean_rows or min(mean_rows) >= _NEARLY_FULL * batch:
        return []
    return [
        "Warning: the figures under a threshold may be too high, because on average only "
        f"{min(mean_rows):.0f} requests shared its budget, and not {batch:,}. Give a longer trace."
    ]


def _token(text: str) -> int:
    try:
        return int(as_type(text, _TokenId))
    except FairlapError as error:
        raise FairlapError(f"--eos takes token ids: {error}") from None


def _warning(suspicion: Suspicion) -> str:
    remedy = f"Pass {suspicion.flag} to cut that" if suspicion.flag else "Remove them"
    return f"Warning: these figures may be far too high, because {suspicion.finding}. {remedy}."
