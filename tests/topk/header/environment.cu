// OutputPadding beside each of CUB's own properties.
#define CUB_DISABLE_TOPK_UNSUPPORTED_ARCH_ASSERT  // for determinism in C++17 under nvcc 13.0
#include <cuda/__execution/tune.h>

#include <cuda/memory_resource>

#include "capture.cuh"

namespace tuning = cub::detail::batched_topk;

constexpr OutputPadding kPadding(kKeyPad, kValuePad);

template <class Algorithm = TopK, class... Properties>
Captured capture(Batch& batch, Properties... properties) {
  return Captured([&](auto stream) {
    return batch.max_pairs<Algorithm>(batch.sizes(), batch.k(), kSegments,
                                      env{properties..., stream});
  });
}

bool same_shape(const cudaKernelNodeParams& a, const cudaKernelNodeParams& b) {
  return a.gridDim.x == b.gridDim.x && a.gridDim.y == b.gridDim.y && a.blockDim.x == b.blockDim.x &&
         a.sharedMemBytes == b.sharedMemBytes;
}

TEST(without_the_property_it_launches_stock_cubs_kernel) {
  Batch batch;
  const auto stock = capture<cub::DeviceBatchedTopK>(batch, unsorted()).kernels();
  const auto plain = capture(batch, unsorted()).kernels();
  const auto padded = capture(batch, unsorted(), kPadding).kernels();
  CHECK(stock.size() == 1 && plain.size() == 1 && padded.size() == 1);
  CHECK(plain[0].func == stock[0].func && same_shape(plain[0], stock[0]));
  CHECK(padded[0].func != stock[0].func && same_shape(padded[0], stock[0]));
}

TEST(all_work_is_on_the_stream) {
  Batch batch;
  const Captured call = capture(batch, kPadding, unsorted());
  batch.check_untouched();
  call.run();
  batch.check();
}

TEST(in_a_nested_environment) {
  Batch batch;
  capture(batch, env{env{kPadding}, unsorted()}).run();
  batch.check();
}

TEST(sorted_output_adds_only_cubs_own_launch) {
  Batch batch;
  const auto sorted = exec::require(exec::determinism::not_guaranteed, exec::tie_break::unspecified,
                                    exec::output_ordering::sorted);
  const Captured call = capture(batch, sorted, kPadding);
  CHECK(call.kernels().size() == 2);
  call.run();
  batch.check({.sorted = true});
}

TEST(with_determinism) {
  Batch batch;
  const auto repeatable = exec::require(exec::determinism::run_to_run, exec::tie_break::unspecified,
                                        exec::output_ordering::unsorted);
  capture(batch, repeatable, kPadding).run();
  batch.check();
}

constexpr int kTunedThreads = 352;

struct OddClusters {
  __host__ __device__ constexpr tuning::topk_policy operator()(cuda::compute_capability) const {
    auto cluster = tuning::make_cluster_policy();
    cluster.threads_per_block = kTunedThreads;
    return {tuning::topk_algorithm::cluster, tuning::make_baseline_policy(), cluster};
  }
};

TEST(with_a_tuning) {
  Batch batch;
  const Captured call = capture(batch, unsorted(), exec::tune(OddClusters{}), kPadding);
  CHECK(call.kernels().at(0).blockDim.x == kTunedThreads);
  call.run();
  batch.check();
}

struct OddWorkers {
  __host__ __device__ constexpr tuning::topk_policy operator()(cuda::compute_capability) const {
    auto baseline = tuning::make_baseline_policy();
    for (auto& worker : baseline.worker_per_segment_policies)
      worker.threads_per_block = kTunedThreads, worker.items_per_thread = 3;
    return {tuning::topk_algorithm::baseline, baseline, tuning::make_cluster_policy()};
  }
};

TEST(with_a_tuning_of_the_backend_that_cub_would_choose) {
  Batch batch;
  using Selector = cuda::std::conditional_t<(WIDTH < 1024), OddWorkers, OddClusters>;
  const Captured call = capture(batch, unsorted(), exec::tune(Selector{}), kPadding);
  CHECK(call.kernels().at(0).blockDim.x == kTunedThreads);
  call.run();
  batch.check();
}

struct CountingResource : cub::detail::device_memory_resource {
  static inline int allocations = 0;

  void* allocate(cuda::stream_ref stream, size_t bytes, size_t alignment = 0) {
    ++allocations;
    return device_memory_resource::allocate(stream, bytes, alignment);
  }
  void* allocate_sync(size_t bytes, size_t alignment) {
    return device_memory_resource::allocate(bytes, alignment);
  }
  void deallocate_sync(void* memory, size_t bytes, size_t) { deallocate(memory, bytes); }
  bool operator==(const CountingResource&) const { return true; }
  bool operator!=(const CountingResource&) const { return false; }
};

TEST(with_a_memory_resource) {
  Batch batch;
  const cuda::std::execution::prop resource{cuda::mr::get_memory_resource, CountingResource{}};
  CountingResource::allocations = 0;
  capture(batch, unsorted(), kPadding, resource).run();
  CHECK(CountingResource::allocations == 1);
  batch.check();
}
