"""The order in which a report presents the shipped experiments. Any others come first."""

from collections.abc import Iterable

_ARGUMENT = (
    # The 1,700×, and the five groups.
    *("ngram_extreme", "ngram_latency", "ngram_seq_len", "ngram_batch", "ngram_hit_type"),
    *("ngram_threshold", "ngram_threshold_x_batch", "ngram_ablation"),
    # Fused padding.
    "topk_padding",
    # The kernels on what engines run, and then on what is hard for them.
    *("ngram_prompt_lookup", "ngram_lookup_one_n", "ngram_suffix", "ngram_lookup_first"),
    *("ngram_text", "ngram_corpus", "ngram_ragged", "ngram_worst"),
    *("topk_decode", "topk_engines", "topk_routing", "topk_serving", "topk_transforms"),
    *("topk_one_row", "topk_options", "topk_batch", "topk_segment_size", "topk_k"),
    *("topk_long_rows", "topk_pattern", "topk_worst", "topk_transform_inputs", "topk_scores"),
    *("topk_page_size", "topk_cliffs", "topk_plain", "topk_tuning"),
    *("cub_segmented", "cub_device", "call_cost"),
)


def in_reading_order(experiments: Iterable[str]) -> list[str]:
    return sorted(experiments, key=lambda name: _ARGUMENT.index(name) if name in _ARGUMENT else -1)
