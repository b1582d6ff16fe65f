"""The built-in families' axes in words. Any other axis goes by its name."""

from collections.abc import Iterable, Mapping

from fairlap.report.numbers import axis_text
from fairlap.results.records import AxisValue, CaseRecord, FamilyInfo

# An axis's heading, and how it reads with a value.
_AXES = {
    "ngram": {
        "batch": ("rows", "{} rows"),
        "seq_len": ("prompt tokens per row", "{} prompt tokens"),
        "generated": ("output tokens per row", "{} output tokens"),
        "short_len": ("tokens in the short rows", "the other rows {} tokens"),
        "source": ("tokens", "{}"),
        "hit": ("match", "match {}"),
        "threshold": ("token budget", "budget {}"),
        "min_ngram_size": ("shortest pattern", "n from {}"),
        "max_ngram_size": ("longest pattern", "n up to {}"),
        "drafts": ("drafts per row", "drafts of {}"),
        "op": ("op", "{}"),
        "dtype": ("dtype", "{}"),
        "match": ("occurrence", "{} occurrence"),
        "corpus": ("tokens in the corpus", "corpus of {}"),
        "limits": ("with limits", "with limits"),
        "as_vllm": ("called as vLLM would", "called as vLLM would"),
    },
    "topk": {
        "rows": ("rows", "{} rows"),
        "width": ("keys per row", "width {}"),
        "k": ("k", "k = {}"),
        "dtype": ("dtype", "{}"),
        "pattern": ("keys", "{} keys"),
        "lengths": ("lengths", "{}"),
        "longest": ("longest short row", "up to {}"),
        "padded": ("output slots that are padding (%)", "{}% padding"),
        "scores": ("scores", "{}"),
        "largest": ("largest", "selecting the largest"),
        "tie_break": ("ties go to", "ties to the {}"),
        "keys_only": ("keys alone", "keys alone"),
        "transform": ("output", "{}"),
        "start": ("start of the window", "windows from {}"),
        "decode": ("decoding", "decoding"),
        "page_size": ("tokens per page", "pages of {}"),
    },
}
_VALUES: dict[tuple[str, str], dict[AxisValue, str]] = {
    ("ngram", "source"): {
        "planted": "random tokens",
        "generated": "generated text",
        "trace": "real text",
    },
    ("ngram", "hit"): {
        "high_input": "early in the prompt",
        "low_input": "late in the prompt",
        "high_pre": "early in the output",
        "low_pre": "late in the output",
        "none": "nowhere",
        "repeated": "at every position",
        "period_two": "at every other position",
        "near_miss": "missed by one token",
        "decoys": "missed, among decoys",
    },
    ("topk", "lengths"): {
        "full": "full rows",
        "ragged": "any lengths",
        "causal": "causal lengths",
        "mostly_short": "most rows under k",
        "at_least_k": "lengths from k",
        "short": "short rows",
        "one_long": "one full, the rest short",
    },
    ("topk", "transform"): {"ragged": "indices", "page_table": "page slots"},
}


def heading(family: FamilyInfo, axis: str) -> str:
    if known := _AXES.get(family.name, {}).get(axis):
        return known[0]
    return f"{axis} ({family.units[axis]})" if axis in family.units else axis


def value_of(case: CaseRecord, axis: str) -> str:
    value = case.axes.get(axis)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if case.family not in _AXES or not isinstance(value, str) or axis in ("op", "scores"):
        return axis_text(value)
    return _VALUES.get((case.family, axis), {}).get(value, value.replace("_", " "))


def is_worth_naming(case: CaseRecord, axis: str) -> bool:
    """Neither a flag that is off, nor the budget of the op that has none."""
    no_budget = case.family == "ngram" and case.axes.get("op") == "prompt_lookup"
    return case.axes[axis] is not False and not (axis == "threshold" and no_budget)


def describe(case: CaseRecord, axes: Iterable[str]) -> str:
    """Such as "32 rows, width 4,096, k = 8"."""
    known: Mapping[str, tuple[str, str]] = _AXES.get(case.family, {})
    parts = []
    for axis in axes:
        value = case.axes.get(axis)
        usual = axis if isinstance(value, bool) else f"{axis} {{}}"
        phrase = known[axis][1] if axis in known else usual
        if value is False:
            parts += [f"not {phrase}"]
        elif value is not None:
            text = phrase.replace("{}", value_of(case, axis))
            parts.append("1 row" if text == "1 rows" else text)
    return ", ".join(parts)
