// Sizes and k in each form of cuda::args, batches that are empty, and the types of pads.
#include "capture.cuh"

constexpr OutputPadding kPadding(kKeyPad, kValuePad);

template <class Sizes, class K, class Count = int>
void check_call(Batch& batch, Sizes sizes, K k, Count segments = kSegments) {
  const Captured call([&](auto stream) {
    return batch.max_pairs(sizes, k, segments, env{unsorted(), kPadding, stream});
  });
  CHECK(call.kernels().size() <= 1);
  call.run();
  batch.check();
}

auto immediate_size(int size) {
  return args::immediate{size, args::bounds<-9, kWidth>()};
}

TEST(constants) {
  Batch batch(kWidth, kSlots);
  check_call(batch, args::constant<kWidth>{}, args::constant<kSlots>{},
             args::constant<kSegments>{});
}

TEST(immediates) {
  for (const int size : {-1, 0, 1, 19, 20, 21}) {
    for (const int k : {-1, 0, 1, 20, kSlots}) {
      Batch batch(size, k);
      check_call(batch, immediate_size(size), args::immediate{k}, args::immediate{kSegments});
    }
  }
}

TEST(plain_integers) {
  Batch batch(7, 9);
  check_call(batch, uint8_t{7}, int64_t{9}, size_t{kSegments});
}

TEST(deferred) {
  for (const int size : {-1, 0, 7, kWidth}) {
    Batch batch(size, 9);
    check_call(batch, args::deferred{batch.sizes_on_device(), args::bounds<-9, kWidth>()},
               args::deferred{batch.k_on_device()});
  }
}

TEST(sequences) {
  Batch mixed({0, 5, 5, 5, -1, kWidth}, {3, -4, 5, 6, -1, 1});
  check_call(mixed, mixed.sizes(), mixed.k());
}

TEST(all_empty_on_the_device_alone) {
  Batch batch(0, kSlots);
  check_call(batch, batch.sizes(), batch.k());
}

TEST(all_empty_by_a_run_time_bound) {
  Batch batch({0, -1, 0, 0, 0, 0});
  const args::deferred_sequence sizes{batch.sizes_on_device(), args::bounds<-9, kWidth>(),
                                      args::bounds(-1, 0)};
  check_call(batch, sizes, batch.k());
}

TEST(all_empty_by_a_constant) {
  Batch batch(0, 9);
  check_call(batch, args::constant<0>{}, 9);
}

TEST(a_size_query_does_not_pad_an_empty_batch) {
  Batch b(0, 9);
  size_t bytes = 0;
  CHECK_CUDA(TopK::MaxPairs(nullptr, bytes, b.keys(), b.keys_out(), b.values(), b.values_out(),
                            args::constant<0>{}, 9, kSegments, env{unsorted(), kPadding}));
  CHECK(bytes > 0);
  b.check_untouched();
}

TEST(no_segments) {
  Batch batch;
  CHECK_CUDA(batch.max_pairs(batch.sizes(), batch.k(), 0, env{unsorted(), kPadding}));
  CHECK_CUDA(batch.max_pairs(args::constant<0>{}, 9, 0, env{unsorted(), kPadding}));
  batch.check_untouched();
}

TEST(a_pad_that_the_output_cannot_hold) {
  Batch batch;
  const auto call = [&](double key_pad, int64_t value_pad) {
    return batch.max_pairs(batch.sizes(), batch.k(), kSegments,
                           env{unsorted(), TopK::OutputPadding(key_pad, value_pad)});
  };
  CHECK(call(1e39, 0) == cudaErrorInvalidValue);
  CHECK(call(1e-60, 0) == cudaErrorInvalidValue);
  CHECK(call(0, int64_t{1} << 31) == cudaErrorInvalidValue);
  batch.check_untouched();
}

TEST(a_pad_has_the_outputs_type_and_not_the_inputs) {
  Batch b;
  const auto columns = cuda::make_constant_iterator(cuda::make_counting_iterator(uint16_t{0}));
  CHECK_CUDA(TopK::MaxPairs(b.keys(), b.keys_out(), columns, b.values_out(), b.sizes(), b.k(),
                            kSegments, env{unsorted(), kPadding}));
  b.check();
}
