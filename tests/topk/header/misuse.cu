// Does not compile. test_topk_header.py sets PADS, and reads the error.
#include "batch.cuh"

cudaError_t misuse(Batch& b) {
  const env environment{unsorted(), OutputPadding(PADS)};
#ifdef WITHOUT_VALUES
  return TopK::MinKeys(b.keys(), b.keys_out(), b.sizes(), b.k(), kSegments, environment);
#else
  return b.max_pairs(b.sizes(), b.k(), kSegments, environment);
#endif
}
