// Puts the padding inside CUB's kernel. device_batched_topk.cuh says why it is done this way.
#pragma once

#include <cub/device/device_batched_topk.cuh>
#include <cuda/iterator>

#include "tails.cuh"

namespace fairlap {

// Travels through CUB's dispatch in place of the key input. It has an iterator's types and none of
// its operators, so an agent that is not specialised below does not compile.
//
// It becomes part of the kernel's name, so it is spelled as briefly as it can be. A call to the
// CUDA runtime about a kernel takes 1.4 ns for each character of that name, and on its cluster
// backend CUB makes twelve for every launch.
template <class KeysIn, class... Outputs>
struct Padded {
  using value_type = cub::detail::it_value_t<KeysIn>;
  using reference = value_type;
  using pointer = void;
  using difference_type = cuda::std::ptrdiff_t;
  using iterator_category = cuda::std::random_access_iterator_tag;

  KeysIn keys;
  padding::Tails<Outputs...> tails;
};

template <class KeysIn, class... Outputs>
Padded(KeysIn, padding::Tails<Outputs...>) -> Padded<KeysIn, Outputs...>;

}  // namespace fairlap

namespace fairlap::padding {

// The padding and the selection both need this segment's size and k. One that lives on the device
// is loaded once, and handed on with its bounds: a second load would delay every block.
template <class Argument>
__host__ __device__ __forceinline__ auto load_once(Argument argument, int segment) {
  using Traits = cuda::args::__traits<Argument>;
  if constexpr (Traits::is_deferred) {
    return cuda::args::deferred{
        cuda::make_constant_iterator(cub::detail::params::get_param(argument, segment)),
        cuda::args::bounds<Traits::lowest, Traits::highest>()};
  } else {
    return argument;
  }
}

template <class Argument>
using Loaded = decltype(load_once(cuda::std::declval<Argument>(), 0));

// `Agent` is CUB's own, on the plain key input. Every thread of the kernel calls Process once.
template <class Agent, class Tails>
struct PaddingAgent : Agent {
  Tails tails;

  template <class Input, class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K,
            class... Others>
  __device__ __forceinline__ PaddingAgent(typename Agent::TempStorage& storage, Input input,
                                          KeysOut keys_out, ValuesIn values_in,
                                          ValuesOut values_out, Sizes sizes, K k, Others... others)
      : Agent(storage, input.keys, keys_out, values_in, values_out, load_once(sizes, blockIdx.x),
              load_once(k, blockIdx.x), others...),
        tails(input.tails) {}

  __device__ __forceinline__ void Process() {
    tails.fill(this->segment_sizes, this->k_param);
    Agent::Process();
  }
};

}  // namespace fairlap::padding

CUB_NAMESPACE_BEGIN

namespace detail::batched_topk {

template <class Policy, class KeysIn, class... Outputs, class KeysOut, class ValuesIn,
          class ValuesOut, class Sizes, class K, class Direction, class Count, class TileOffset>
struct agent_batched_topk_worker_per_segment<Policy, ::fairlap::Padded<KeysIn, Outputs...>, KeysOut,
                                             ValuesIn, ValuesOut, Sizes, K, Direction, Count,
                                             TileOffset>
    : ::fairlap::padding::PaddingAgent<
          agent_batched_topk_worker_per_segment<
              Policy, KeysIn, KeysOut, ValuesIn, ValuesOut, ::fairlap::padding::Loaded<Sizes>,
              ::fairlap::padding::Loaded<K>, Direction, Count, TileOffset>,
          ::fairlap::padding::Tails<Outputs...>> {
  using agent_batched_topk_worker_per_segment::PaddingAgent::PaddingAgent;
};

}  // namespace detail::batched_topk

namespace detail::batched_topk_cluster {

template <class Policy, ::cuda::execution::determinism::__determinism_t kDeterminism,
          ::cuda::execution::tie_break::__tie_break_t kTieBreak, class KeysIn, class... Outputs,
          class KeysOut, class ValuesIn, class ValuesOut, class Sizes, class K, class Direction,
          class Count>
struct agent_batched_topk_cluster<Policy, kDeterminism, kTieBreak,
                                  ::fairlap::Padded<KeysIn, Outputs...>, KeysOut, ValuesIn,
                                  ValuesOut, Sizes, K, Direction, Count>
    : ::fairlap::padding::PaddingAgent<
          agent_batched_topk_cluster<Policy, kDeterminism, kTieBreak, KeysIn, KeysOut, ValuesIn,
                                     ValuesOut, ::fairlap::padding::Loaded<Sizes>,
                                     ::fairlap::padding::Loaded<K>, Direction, Count>,
          ::fairlap::padding::Tails<Outputs...>> {
  using agent_batched_topk_cluster::PaddingAgent::PaddingAgent;
};

}  // namespace detail::batched_topk_cluster

CUB_NAMESPACE_END
