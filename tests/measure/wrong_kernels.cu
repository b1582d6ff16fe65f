#include "wrong_kernels.cpp"

namespace fairlap::ngram {

__global__ void commit_on_device(const Sabotage arguments) {
  commit(arguments);
}

extern "C" const char* sabotage(const Sabotage* arguments, cudaStream_t stream) {
  commit_on_device<<<1, 1, 0, stream>>>(*arguments);
  return nullptr;
}

}  // namespace fairlap::ngram
