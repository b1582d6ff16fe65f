"""N-gram drafting for speculative decoding, with FastDeploy's arguments. See docs/ngram.md."""

from fairlap.ngram.ops import hybrid_mtp_ngram, ngram_match, ngram_match_split

__all__ = ["hybrid_mtp_ngram", "ngram_match", "ngram_match_split"]
