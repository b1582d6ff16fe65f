// The eight entry points, with the property and without.
#include "batch.cuh"

#define ALGORITHM(name) [](auto&&... arguments) { return TopK::name(arguments...); }

template <bool kValues, class Algorithm, class Env>
void check_both_forms(Algorithm algorithm, Env environment, Expect expect) {
  const auto call = [&](Batch& b, auto&&... storage) {
    if constexpr (kValues) {
      return algorithm(storage..., b.keys(), b.keys_out(), b.values(), b.values_out(), b.sizes(),
                       b.k(), kSegments, environment);
    } else {
      return algorithm(storage..., b.keys(), b.keys_out(), b.sizes(), b.k(), kSegments,
                       environment);
    }
  };
  Batch allocating, with_storage;
  CHECK_CUDA(call(allocating));
  allocating.check(expect);

  size_t bytes = 0;
  CHECK_CUDA(call(with_storage, nullptr, bytes));
  with_storage.check_untouched();
  thrust::device_vector<char> storage(bytes);
  CHECK_CUDA(call(with_storage, storage.data().get(), bytes));
  with_storage.check(expect);
}

template <bool kValues, class Algorithm, class Padding>
void check_algorithm(Algorithm algorithm, Padding padding, bool largest) {
  check_both_forms<kValues>(algorithm, env{unsorted(), padding}, {largest, kValues, true});
  check_both_forms<kValues>(algorithm, env{unsorted()}, {largest, kValues, false});
}

TEST(max_keys) {
  check_algorithm<false>(ALGORITHM(MaxKeys), OutputPadding(kKeyPad), true);
}

TEST(min_keys) {
  check_algorithm<false>(ALGORITHM(MinKeys), TopK::OutputPadding(-1.0), false);
}

TEST(max_pairs) {
  check_algorithm<true>(ALGORITHM(MaxPairs), OutputPadding(kKeyPad, kValuePad), true);
}

TEST(min_pairs) {
  check_algorithm<true>(ALGORITHM(MinPairs), TopK::OutputPadding(-1.0f, int64_t{-2}), false);
}
