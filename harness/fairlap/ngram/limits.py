"""The limits that kernels/ngram/op.cpp checks, for callers that size their tensors."""

MAX_ROW_TOKENS = 2**26 - 1
INT32_MAX = 2**31 - 1
UNLIMITED_THRESHOLD = 2**62  # more than any batch can spend
