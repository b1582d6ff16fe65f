// Stands in for a header that vLLM's top_k_per_row.cu includes and does not use.
