"""The n-gram ops as torch knows them. Each writes in place."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from fairlap.binding.op import Op
from fairlap.binding.plans import Arguments, Keywords
from fairlap.binding.registration import register
from fairlap.common.arguments import as_pair
from fairlap.ngram.corpus import CorpusStorage
from fairlap.ngram.ops import OPS, prompt_lookup
from fairlap.ngram.options import GivenOptions, storage_of

_TYPES = {
    "draft_tokens": "Tensor(a!)",
    "seq_lens_this_time": "Tensor(b!)",
    **dict.fromkeys(("max_ngram_size", "min_ngram_size", "max_draft_tokens"), "SymInt"),
    "threshold": "SymInt?",
    "impl": "str?",
}


def _register_as_it_is(name: str, op: Op[..., object]) -> None:
    """The registered op has the same arguments, but none by keyword alone."""
    schema = ", ".join(f"{_TYPES.get(one, 'Tensor')} {one}" for one in op.parameter_names)

    @register(op, f"{name}({schema}) -> ()")
    def _(*values: Any) -> tuple[Arguments, Keywords]:
        return values[:-2], {"threshold": values[-2], "impl": values[-1]}

    registered: Callable[..., None] = getattr(torch.ops.fairlap, name).default

    @op.through_torch()
    def _(*args: Any, threshold: int | None = None, impl: str | None = None, **kwargs: Any) -> None:
        registered(*args, **kwargs, threshold=threshold, impl=impl)


for _name, _op in OPS.items():
    _register_as_it_is(_name, _op)


# Inductor fails on an argument that is named `match`.
@register(
    prompt_lookup,
    "prompt_lookup(Tensor tokens, Tensor lengths, SymInt min_n, SymInt max_n, SymInt k, "
    "str occurrence, SymInt pad, Tensor? rows, Tensor? max_counts, SymInt[]? stop_tokens, "
    "SymInt? vocab_size, Tensor? corpus, float? match_factor, Tensor(c!)? out_match_lengths, "
    "Tensor(a!) drafts, Tensor(b!) counts, str? impl) -> ()",
)
def _(*values: Any) -> tuple[Arguments, Keywords]:
    tokens, lengths, *given, drafts, counts, impl = values
    names = "min_n", "max_n", "k", "match", "pad", *GivenOptions._fields
    keywords = {name: one for name, one in zip(names, given, strict=True) if one is not None}
    if "corpus" in keywords:
        keywords["corpus"] = CorpusStorage(keywords["corpus"])
    return (tokens, lengths), keywords | {"out": (drafts, counts), "impl": impl}


@prompt_lookup.through_torch()
def _prompt_lookup(
    tokens: torch.Tensor,
    lengths: torch.Tensor,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: str = "first",
    pad: int = -1,
    rows: torch.Tensor | None = None,
    max_counts: torch.Tensor | None = None,
    stop_tokens: Collection[int] | None = None,
    vocab_size: int | None = None,
    corpus: CorpusStorage | None = None,
    match_factor: float | None = None,
    out: tuple[torch.Tensor, torch.Tensor] | None = None,
    out_match_lengths: torch.Tensor | None = None,
    impl: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    if out is None:
        batch = (tokens if rows is None else rows).shape[0]
        out = tokens.new_empty((batch, k)), tokens.new_empty((batch,), dtype=torch.int32)
    drafts, counts = as_pair(out, "drafts, counts")
    torch.ops.fairlap.prompt_lookup(
        *(tokens, lengths, min_n, max_n, k, match, pad, rows, max_counts),
        list(stop_tokens) if isinstance(stop_tokens, (set, frozenset, range)) else stop_tokens,
        *(vocab_size, None if corpus is None else storage_of(corpus), match_factor),
        *(out_match_lengths, drafts, counts, impl),
    )
    return drafts, counts
