"""N-gram drafting for speculative decoding. See docs/ngram.md."""

from fairlap.ngram.corpus import Corpus
from fairlap.ngram.ops import hybrid_mtp_ngram, ngram_match, ngram_match_split, prompt_lookup

__all__ = ["Corpus", "hybrid_mtp_ngram", "ngram_match", "ngram_match_split", "prompt_lookup"]
