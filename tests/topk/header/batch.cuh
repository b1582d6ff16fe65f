// What the header's tests share. test_topk_header.py builds each file with a WIDTH for either of
// CUB's backends, and calls every TEST in it.
#pragma once

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <algorithm>
#include <cuda/iterator>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../../kernels/topk/device_batched_topk.cuh"

#define CHECK(condition) \
  if (!(condition))      \
  throw std::runtime_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition)
#define CHECK_CUDA(call) CHECK((call) == cudaSuccess)
#define TEST(name)                                   \
  static void name();                                \
  extern "C" const char* test_##name(void*, void*) { \
    static std::string failure;                      \
    try {                                            \
      return name(), nullptr;                        \
    } catch (const std::exception& error) {          \
      return (failure = error.what()).c_str();       \
    }                                                \
  }                                                  \
  static void name()

namespace args = cuda::args;
namespace exec = cuda::execution;
using cuda::std::execution::env;
using fairlap::OutputPadding;
using TopK = fairlap::DeviceBatchedTopK;

constexpr int kWidth = WIDTH, kSegments = 6, kSlots = 700;
constexpr int kPoison = -7, kKeyPad = -1, kValuePad = -2;

inline auto unsorted() {
  return exec::require(exec::determinism::not_guaranteed, exec::tie_break::unspecified,
                       exec::output_ordering::unsorted);
}

template <class T>
auto rows(T* first, int stride) {
  return cuda::make_strided_iterator(cuda::make_counting_iterator(first), stride);
}

struct Expect {
  bool largest = true, values = true, padded = true, sorted = false;
};

// Distinct keys, and poisoned outputs with a guard row at either end.
class Batch {
 public:
  using Counts = std::vector<int>;

  Batch(Counts sizes = {-3, 0, 1, 20, 21, kWidth}, Counts k = {5, kSlots, 0, 21, 20, 9})
      : sizes_(sizes), k_(k), device_sizes_(sizes), device_k_(k), keys_(kSegments * kWidth) {
    std::iota(keys_.begin(), keys_.end(), 0);
    std::shuffle(keys_.begin(), keys_.end(), std::mt19937());
    device_keys_ = keys_;
    CHECK_CUDA(cudaDeviceSynchronize());
  }
  Batch(int size, int k) : Batch(Counts(kSegments, size), Counts(kSegments, k)) {}

  auto keys() { return rows(device_keys_.data().get(), kWidth); }
  auto values() { return cuda::make_constant_iterator(cuda::make_counting_iterator(0)); }
  auto keys_out() { return rows(keys_out_.data().get() + kSlots, kSlots); }
  auto values_out() { return rows(values_out_.data().get() + kSlots, kSlots); }
  const int* sizes_on_device() { return device_sizes_.data().get(); }
  const int* k_on_device() { return device_k_.data().get(); }
  auto sizes() { return args::deferred_sequence{sizes_on_device(), args::bounds<-9, kWidth>()}; }
  auto k() { return args::deferred_sequence{k_on_device(), args::bounds<-9, kSlots>()}; }

  // The allocating MaxPairs, for the tests that are about its other arguments.
  template <class Algorithm = TopK, class... Arguments>
  cudaError_t max_pairs(Arguments... arguments) {
    return Algorithm::MaxPairs(keys(), keys_out(), values(), values_out(), arguments...);
  }

  void check_untouched() {
    CHECK_CUDA(cudaDeviceSynchronize());
    for (const float key : thrust::host_vector<float>(keys_out_)) CHECK(key == kPoison);
    for (const int value : thrust::host_vector<int>(values_out_)) CHECK(value == kPoison);
  }

  void check(Expect expect = {}) {
    CHECK_CUDA(cudaDeviceSynchronize());
    const thrust::host_vector<float> keys_out = keys_out_;
    const thrust::host_vector<int> values_out = values_out_;
    for (int segment = -1; segment <= kSegments; ++segment) {
      const bool is_guard = segment < 0 || segment == kSegments;
      const int requested = is_guard ? 0 : std::max(k_[segment], 0);
      const int valid = is_guard ? 0 : std::clamp(sizes_[segment], 0, requested);
      const float* top = &keys_out[(segment + 1) * kSlots];
      const int* columns = &values_out[(segment + 1) * kSlots];
      if (valid > 0) check_selected(segment, {top, top + valid}, columns, expect);
      for (int slot = 0; slot < kSlots; ++slot) {
        const bool is_pad = expect.padded && slot < requested;
        if (slot >= valid) CHECK(top[slot] == (is_pad ? kKeyPad : kPoison));
        if (slot >= valid || !expect.values) {
          CHECK(columns[slot] == (is_pad && expect.values ? kValuePad : kPoison));
        }
      }
    }
  }

 private:
  void check_selected(int segment, std::vector<float> top, const int* columns, Expect expect) {
    const float* first = &keys_[segment * kWidth];
    const std::vector<float> row(first, first + sizes_[segment]);
    for (size_t slot = 0; expect.values && slot < top.size(); ++slot) {
      CHECK(row.at(columns[slot]) == top[slot]);
    }
    const auto better = [&](float a, float b) { return expect.largest ? a > b : a < b; };
    std::vector<float> best(top.size());
    std::partial_sort_copy(row.begin(), row.end(), best.begin(), best.end(), better);
    if (!expect.sorted) std::sort(top.begin(), top.end(), better);
    CHECK(top == best);
  }

  Counts sizes_, k_;
  thrust::device_vector<int> device_sizes_, device_k_;
  std::vector<float> keys_;
  thrust::device_vector<float> device_keys_;
  thrust::device_vector<float> keys_out_ = std::vector<float>((kSegments + 2) * kSlots, kPoison);
  thrust::device_vector<int> values_out_ = std::vector<int>((kSegments + 2) * kSlots, kPoison);
};
