// Sees what a call launches, by capturing it in a graph.
#pragma once

#include "batch.cuh"

class Captured {
 public:
  // `call` takes a stream. Work on any other stream would run at once, and not be in the graph.
  template <class Call>
  explicit Captured(Call call) {
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    CHECK_CUDA(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    const cudaError_t status = call(cuda::stream_ref{stream_});
    CHECK_CUDA(cudaStreamEndCapture(stream_, &graph_));
    CHECK_CUDA(status);
  }
  ~Captured() { cudaGraphDestroy(graph_), cudaStreamDestroy(stream_); }

  std::vector<cudaKernelNodeParams> kernels() const {
    std::vector<cudaGraphNode_t> nodes(16);
    size_t count = nodes.size();
    CHECK_CUDA(cudaGraphGetNodes(graph_, nodes.data(), &count));
    std::vector<cudaKernelNodeParams> found;
    for (size_t i = 0; i < count; ++i) {
      cudaGraphNodeType type;
      CHECK_CUDA(cudaGraphNodeGetType(nodes[i], &type));
      if (type == cudaGraphNodeTypeMemAlloc || type == cudaGraphNodeTypeMemFree) continue;
      CHECK_CUDA(cudaGraphKernelNodeGetParams(nodes[i], &found.emplace_back()));
    }
    return found;
  }

  void run() const {
    cudaGraphExec_t executable;
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph_));
    CHECK_CUDA(cudaGraphLaunch(executable, stream_));
    CHECK_CUDA(cudaStreamSynchronize(stream_));
    CHECK_CUDA(cudaGraphExecDestroy(executable));
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_;
};
