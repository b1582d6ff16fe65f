// The kernel of row_max.py.
#include <cub/block/block_reduce.cuh>
#include <cuda/functional>

// In the order given to Library.bind: a pointer for each tensor, and int64_t for each int.
struct Arguments {
  const float* x;
  float* y;
  int64_t rows, width;
};

constexpr int kThreads = 512;

__global__ void reduce_rows(const Arguments a) {
  const float* row = a.x + blockIdx.x * a.width;
  float largest = -INFINITY;
  for (int64_t i = threadIdx.x; i < a.width; i += kThreads) largest = fmaxf(largest, row[i]);
  largest = cub::BlockReduce<float, kThreads>().Reduce(largest, cuda::maximum<>{});
  if (threadIdx.x == 0) a.y[blockIdx.x] = largest;
}

// Launches on `stream` and does not wait. Returns null, or what failed.
extern "C" const char* row_max(const Arguments* a, cudaStream_t stream) {
  reduce_rows<<<a->rows, kThreads, 0, stream>>>(*a);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
