// The device side of the timers, and the two floors.
#include <algorithm>
#include <cstdint>
#include <cuda/std/chrono>

#include "../common/cuda_status.cuh"
#include "../common/partition.cuh"

namespace fairlap::timing {

// These are mirrored by harness/fairlap/measure/timing.
struct BlockingFlags {  // in pinned host memory
  volatile int32_t released;
  volatile int32_t timed_out;
};

struct Read {
  const uint4* data;
  int64_t vectors;
  // Looking for this word keeps the loads alive, and lets a test prove that each one happens.
  uint32_t needle;
  int32_t* found;
};

struct Copy {
  void *device, *host;
  int64_t bytes, to_host;
};

namespace {

constexpr int kReadThreads = 256;
constexpr int kReadBlocksPerMultiprocessor = 8;
constexpr int kLoadsInFlight = 4;

__global__ void do_nothing() {}

// Holds the stream until the host has queued what is to be timed. It gives up in the end, so that a
// call which synchronises is an error and not a hang.
__global__ void blocking_kernel(BlockingFlags* flags) {
  using Clock = cuda::std::chrono::system_clock;
  const auto deadline = Clock::now() + cuda::std::chrono::seconds(2);
  while (!flags->released) {
    if (Clock::now() > deadline) {
      flags->timed_out = 1;
      return;
    }
  }
}

__global__ void __launch_bounds__(kReadThreads) read_all(const Read read) {
  constexpr int kTile = kReadThreads * kLoadsInFlight;
  bool found = false;
  for (int64_t first = int64_t{blockIdx.x} * kTile + threadIdx.x; first < read.vectors;
       first += int64_t{gridDim.x} * kTile) {
    uint4 loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int64_t at = first + i * kReadThreads;
      loaded[i] = at < read.vectors ? __ldg(read.data + at) : uint4{};
    }
    for (const uint4& words : loaded)
      found |= (words.x ^ words.y ^ words.z ^ words.w) == read.needle;
  }
  if (found) *read.found = 1;
}

}  // namespace

extern "C" {

const char* fairlap_empty_launch(void*, cudaStream_t stream) {
  do_nothing<<<1, 32, 0, stream>>>();
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

const char* fairlap_read(const Read* read, cudaStream_t stream) {
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(stream, &multiprocessors));
  const int64_t tiles = (read->vectors - 1) / (kReadThreads * kLoadsInFlight) + 1;
  const int64_t blocks = std::min<int64_t>(tiles, multiprocessors * kReadBlocksPerMultiprocessor);
  read_all<<<static_cast<unsigned>(blocks), kReadThreads, 0, stream>>>(*read);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

const char* fairlap_hold_stream(BlockingFlags* flags, cudaStream_t stream) {
  blocking_kernel<<<1, 1, 0, stream>>>(flags);
  FAIRLAP_TRY(cudaGetLastError());
  return nullptr;
}

const char* fairlap_copy(const Copy* copy, cudaStream_t stream) {
  const auto& [device, host, bytes, to_host] = *copy;
  FAIRLAP_TRY(to_host ? cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream)
                      : cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream));
  return nullptr;
}

const char* fairlap_record_event(const cudaEvent_t* event, cudaStream_t stream) {
  FAIRLAP_TRY(cudaEventRecord(*event, stream));
  return nullptr;
}

const char* fairlap_wait_for_stream(void*, cudaStream_t stream) {
  FAIRLAP_TRY(cudaStreamSynchronize(stream));
  return nullptr;
}

}  // extern "C"

}  // namespace fairlap::timing
