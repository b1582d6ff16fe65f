// What an engine with a CPU op pays: copy every tensor to the host, run the op, copy the two
// outputs back. Without an op this is the copy_only reference.
#include <chrono>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "../common/cuda_status.cuh"
#include "../ngram/problem.h"

namespace fairlap::ngram {

// Mirrored by harness/fairlap/ngram/backends.py.
struct RoundTrip {
  const Problem* problem;                    // device pointers
  const char* (*op)(const Problem*, void*);  // null copies only
  // Pinned memory with room for every tensor, each rounded up to 64 bytes. If null, each call
  // allocates pageable memory, as `tensor.cpu()` does.
  char* pinned;
  double to_host_us, compute_us, to_device_us;  // the last call's parts
};

namespace {

using Clock = std::chrono::steady_clock;

// Host copies of device tensors. They keep their strides, and tensors that alias are copied once.
class Staging {
 public:
  Staging(char* pinned, int batch, cudaStream_t stream)
      : pinned_(pinned), batch_(batch), stream_(stream) {}

  template <class T>
  cudaError_t to_host(Column<T>& column) {
    return to_host(column.data, column.stride, 1);
  }

  template <class T>
  cudaError_t to_host(Matrix<T>& matrix) {
    return to_host(matrix.data, matrix.stride, matrix.width);
  }

  // Leaves the gaps between strided rows alone.
  template <class T>
  cudaError_t to_device(T* device, const T* host, int64_t stride, int64_t width) const {
    const size_t row = width * sizeof(T), pitch = stride;
    if (row == 0) return cudaSuccess;
    if (pitch == row || batch_ == 1) {
      return cudaMemcpyAsync(device, host, row * batch_, cudaMemcpyHostToDevice, stream_);
    }
    return cudaMemcpy2DAsync(device, pitch, host, pitch, row, batch_, cudaMemcpyHostToDevice,
                             stream_);
  }

 private:
  struct Copy {
    const void* device;
    size_t bytes;
    void* host;
  };

  template <class T>
  cudaError_t to_host(T*& data, int64_t stride, int64_t width) {
    if (width == 0) return cudaSuccess;
    const size_t bytes = (batch_ - 1) * stride + width * sizeof(T);
    for (const Copy& copy : copies_) {
      if (copy.device == data && copy.bytes == bytes) {
        data = static_cast<T*>(copy.host);
        return cudaSuccess;
      }
    }
    const Copy copy{data, bytes, allocate(bytes)};
    if (!copy.host) return cudaErrorMemoryAllocation;
    copies_.push_back(copy);
    data = static_cast<T*>(copy.host);
    return cudaMemcpyAsync(copy.host, copy.device, bytes, cudaMemcpyDeviceToHost, stream_);
  }

  void* allocate(size_t bytes) {
    if (!pinned_) return pageable_.emplace_back(new (std::nothrow) char[bytes]).get();
    return std::exchange(pinned_, pinned_ + (bytes + 63) / 64 * 64);
  }

  char* pinned_;
  int batch_;
  cudaStream_t stream_;
  std::vector<Copy> copies_;
  std::vector<std::unique_ptr<char[]>> pageable_;
};

double lap_us(Clock::time_point& start) {
  const Clock::time_point now = Clock::now();
  return std::chrono::duration<double, std::micro>(now - std::exchange(start, now)).count();
}

}  // namespace

extern "C" const char* fairlap_ngram_cpu_roundtrip(RoundTrip* trip, cudaStream_t stream) {
  const Problem& device = *trip->problem;
  if (device.batch == 0) return nullptr;
  Clock::time_point start = Clock::now();

  Problem host = device;
  Staging staging(trip->pinned, device.batch, stream);
  for (auto* matrix : {&host.prompts, &host.generated}) FAIRLAP_TRY(staging.to_host(*matrix));
  for (auto* column :
       {&host.prompt_lens, &host.generated_starts, &host.step_idx, &host.max_dec_len}) {
    FAIRLAP_TRY(staging.to_host(*column));
  }
  for (auto* column : {&host.draft_token_num, &host.seq_lens_encoder, &host.seq_lens_decoder}) {
    FAIRLAP_TRY(staging.to_host(*column));
  }
  FAIRLAP_TRY(staging.to_host(host.draft_tokens));
  FAIRLAP_TRY(staging.to_host(host.seq_lens_this_time));
  FAIRLAP_TRY(cudaStreamSynchronize(stream));
  trip->to_host_us = lap_us(start);

  if (trip->op) {
    if (const char* error = trip->op(&host, nullptr)) return error;
  }
  trip->compute_us = lap_us(start);

  FAIRLAP_TRY(staging.to_device(device.draft_tokens.data, host.draft_tokens.data,
                                host.draft_tokens.stride, host.draft_tokens.width));
  FAIRLAP_TRY(staging.to_device(device.seq_lens_this_time.data, host.seq_lens_this_time.data,
                                host.seq_lens_this_time.stride, 1));
  FAIRLAP_TRY(cudaStreamSynchronize(stream));
  trip->to_device_us = lap_us(start);
  return nullptr;
}

}  // namespace fairlap::ngram
