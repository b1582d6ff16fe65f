"""Replays a trace once for each setting that the flags ask for."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta

from fairlap.analysis.caveats import BUSY_HOST
from fairlap.benchmarks.ngram.axes import Threshold
from fairlap.benchmarks.ngram.padding import SUSPECT_SHARE, Cuts, Request, artefacts
from fairlap.benchmarks.ngram.trace import read_requests
from fairlap.common.spelling import as_type, folded, resolve
from fairlap.errors import FairlapError
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.provenance import cpu_model
from fairlap.measure.timing.device import why_no_gpu
from fairlap.measure.timing.host_load import HostLoad
from fairlap.measure.timing.telemetry import current_gpu_id, describe_gpu
from fairlap.ngram.backends import BACKENDS, DEFAULTS, LOOKUP_BACKENDS
from fairlap.ngram.corpus import MAX_CAPACITY
from fairlap.ngram.ops import Occurrence
from fairlap.replay.chat import ChatTemplate
from fairlap.replay.drafters import Setting
from fairlap.replay.engine import Engine, Tally
from fairlap.replay.tokenizer import load_tokenizer, special_token_remover
from fairlap.run.recording import Progress

MAX_SETTINGS = 200
_FIRST_BATCH_SHARE = 0.25
_Size = Annotated[int, Meta(ge=1, le=1024)]
_Capacity = Annotated[int, Meta(ge=1, le=MAX_CAPACITY)]
_Factor = Annotated[float, Meta(gt=0, le=1024)]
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
    sizes: Sequence[str],
    drafts: Sequence[str],
    thresholds: Sequence[str],
    match: str | None,
    corpus: str | None,
    factors: Sequence[str],
) -> list[Setting]:
    axes = (
        _values("--n", sizes, _Size),
        _values("--k", drafts, _Size),
        _values("--threshold", thresholds, Threshold, may_be_none=True),
        [match and resolve("--match", match, get_args(Occurrence))],
        [None] if corpus is None else _values("--corpus", [corpus], _Capacity),
        _values("--match-factor", factors, _Factor, may_be_none=True),
    )
    if (count := math.prod(map(len, axes))) > MAX_SETTINGS:
        raise FairlapError(f"{count:,} settings, over the limit of {MAX_SETTINGS}. Sweep fewer.")
    if match and axes[2] != [None]:
        raise FairlapError(
            "--match, --corpus and --match-factor replay prompt_lookup, which has no budget. "
            "Drop --threshold."
        )
    return list(itertools.starmap(Setting, itertools.product(*axes)))


def _values(flag: str, given: Sequence[str], kind: Any, *, may_be_none: bool = False) -> list[Any]:
    try:
        values = {
            None if may_be_none and folded(text) == "none" else as_type(text, kind)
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
    cuts: Cuts,
    as_is: bool = False,
) -> Sweep:
    no_gpu = why_no_gpu()
    known = LOOKUP_BACKENDS if settings[0].match else BACKENDS
    impl = resolve("--impl", impl or DEFAULTS["cpu" if no_gpu else "cuda"], known)
    on_gpu = BACKENDS[impl].device == "cuda"
    if on_gpu and no_gpu:
        raise FairlapError(f"{impl} cannot run: {no_gpu}. Pass --impl cpu_tuned.")
    requests = _read(trace, tokenizer, cuts, as_is=as_is)
    if settings[0].corpus:
        if not as_is:
            _refuse_repeated(trace, requests)
        if any((one.completion < 0).any() for one in requests):
            raise FairlapError(
                "a completion has a negative id, which --corpus cannot hold. Remove it."
            )
    tallies: dict[Setting, Tally] = {}
    with gpu_lock(current_gpu_id() if on_gpu else None):
        engine, load = Engine(requests, batch, impl), HostLoad()
        rows = max(map(engine.rows_for, settings))
        engine.refuse_oversized(rows)
        for one in settings:
            progress(str(one), len(tallies), len(settings))
            tallies[one] = engine.replay(one)
    warnings = []
    if (busy := load.share()) >= BUSY_HOST:
        warnings.append(
            f"Warning: do not quote the drafting times. Other processes used {busy:.0%} of the "
            "host's cores. The other columns do not depend on that."
        )
    if short := len(requests) - len(engine.requests):
        warnings.append(
            f"Left out: {short:,} of the {len(requests):,} requests, whose completions have fewer "
            "than two tokens."
        )
    if settings[0].corpus:
        warnings += _empty_corpus(engine.rows_for(settings[0]), len(engine.requests))
    hardware = describe_gpu().name if on_gpu else cpu_model()
    return Sweep(trace.name, len(engine.requests), rows, impl, hardware, tallies, warnings)


def _read(trace: Path, tokenizer: str | None, cuts: Cuts, *, as_is: bool) -> list[Request]:
    """Unless `as_is`, it refuses a trace that would inflate the figures."""
    template = ChatTemplate(tokenizer or "", skips_repeats=not as_is)
    if tokenizer:
        encode, remover = load_tokenizer(tokenizer), special_token_remover(tokenizer)
        requests = read_requests(trace, encode, template.turns, remover)
    else:
        requests = read_requests(trace)
    requests = list(map(cuts.apply, requests))
    if as_is:
        return requests
    findings, needed = artefacts(requests, may_leak=not template.is_used)
    if not findings:
        return requests
    remedy = f"Add {needed} to cut that" if str(needed) else "Remove them"
    raise FairlapError(
        f"{trace}: {'; '.join(findings)}. That would inflate every figure. {remedy}. If a model "
        "really wrote these tokens, pass --as-is."
    )


def _empty_corpus(batch: int, requests: int) -> list[str]:
    """Warns if much of the trace starts in the first batch, before any completion has ended."""
    if batch == 1 or batch <= _FIRST_BATCH_SHARE * requests:
        return []
    return [
        f"Warning: the corpus may gain more than this, because {batch:,} of the {requests:,} "
        "requests started while it was empty. Lower --batch, or give a longer trace."
    ]


def _refuse_repeated(trace: Path, requests: Sequence[Request]) -> None:
    """A trace that was lengthened by copying its lines would be drafted whole from the corpus."""
    distinct = {tuple(part.tobytes() for part in one): len(one.completion) for one in requests}
    total = sum(len(one.completion) for one in requests)
    if total - sum(distinct.values()) > SUSPECT_SHARE * total:
        raise FairlapError(
            f"{trace}: {len(requests) - len(distinct):,} requests repeat an earlier one, prompt "
            "and completion. A corpus drafts those whole, which would inflate every figure. Remove "
            "them. If your traffic does that too, pass --as-is."
        )


def token_id(text: str) -> int:
    try:
        return int(as_type(text, _TokenId))
    except FairlapError as error:
        raise FairlapError(f"--eos takes token ids: {error}") from None
