// N-gram drafting in one launch, with one pass over the tokens for all n.
//
// The grid is one block a multiprocessor, and takes the batch in waves of up to 1024 rows. Nearly
// every call is one wave, of four steps:
//
// 1. Plan. Every block loads every row's lengths and numbers the rows' chunks of 256 tokens.
//    Rows that the budget may starve are left for a later wave, which seldom has to search them.
// 2. Search. Each block takes an equal run of chunks, whatever rows they belong to. A warp compares
//    a chunk with the newest token alone, and extends the rare hit backwards out of L1.
// 3. Exchange. Blocks publish their rows' best matches, and collect each other's.
// 4. Settle. Every block scans the wants for the grants, and writes its share of the rows.
//
// A small call is bound by its chain of dependent memory accesses, so blocks repeat the cheap steps
// where waiting for one block's answer would add a link. The launch is cooperative: blocks wait for
// each other, so all must be resident, whatever other streams are doing.
#include <cooperative_groups.h>

#include <algorithm>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>

#include "../cuda_status.cuh"
#include "problem.h"

namespace fairlap::ngram {
namespace {

// Tuning.
constexpr int kTokensPerLane = 8;  // 64 KB in flight on a multiprocessor
constexpr int kMinChunksPerBlock = 4;
// Rows that the budget may starve join a wave while it is shorter than this many chunks (2 MB),
// since a further wave costs more. The allowance grows, to keep waves few when such rows miss.
constexpr int kFirstAllowance = 1024;
constexpr int kAllowanceGrowth = 8;
constexpr int kPrefetchedChunks = 8;  // what memory can deliver to a block during its probe

constexpr int kWarpSize = 32;
constexpr int kWarps = 32;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kChunkTokens = kWarpSize * kTokensPerLane;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kMaxBlocks = kThreads;  // a thread collects one block's result

// A block's view of a wave.
struct Wave {
  Text texts[kThreads];
  int chunk_ends[kThreads];  // row r has the chunks [chunk_ends[r - 1], chunk_ends[r])
  uint64_t best[kThreads];   // Match keys
  int64_t warp_costs[kWarps];
  int warp_chunks[kWarps];

  __device__ int first_chunk(int row) const { return row ? chunk_ends[row - 1] : 0; }
  __device__ auto best_of(int row) {
    return cuda::atomic_ref<uint64_t, cuda::thread_scope_block>(best[row]);
  }
  __device__ void offer(int row, uint64_t key) {
    best_of(row).fetch_max(key, cuda::memory_order_relaxed);
  }
};

// Where blocks publish. A slot is zero until its one writer stores a word with kPublished set, so
// it carries its own readiness and needs no fence.
struct Mailbox {
  static constexpr uint64_t kPublished = uint64_t{1} << 63;
  static constexpr int kSlots = kThreads + kMaxBlocks;
  static_assert(uint64_t{kThreads} << Match::kBits <= kPublished, "a slot holds a row and a match");

  uint64_t slots[kSlots];

  __device__ auto slot(int index) {
    return cuda::atomic_ref<uint64_t, cuda::thread_scope_device>(slots[index]);
  }
  __device__ void publish(int index, uint64_t word) {
    slot(index).store(word | kPublished, cuda::memory_order_relaxed);
  }
  // Written by the block that has the row's first chunk.
  __device__ static int of_row(int row) { return row; }
  // The block's first row, which may have begun in an earlier block.
  __device__ static int of_block(int block) { return kThreads + block; }
};

// The hardware's first warp drives the grid barrier. Ranked last, it is the last to be given work.
__device__ int thread_rank() {
  return (threadIdx.x + kThreads - kWarpSize) % kThreads;
}
__device__ int warp_rank() {
  return thread_rank() / kWarpSize;
}
__device__ int lane_rank() {
  return threadIdx.x % kWarpSize;
}

__device__ int count_chunks(const Text& text, Region region) {
  return (text.ends(region) + kChunkTokens - 1u) / kChunkTokens;
}

// A block-wide prefix sum in two halves, with a barrier between them. Unlike cub::BlockScan it
// leaves out the warps that hold no rows, which in a small batch are all but one.
template <class T>
__device__ T scan_within_warp(T value, T* warp_totals) {
  typename cub::WarpScan<T>::TempStorage unused;  // a full warp scans by shuffles
  cub::WarpScan<T>(unused).InclusiveSum(value, value);
  if (lane_rank() == kWarpSize - 1) warp_totals[warp_rank()] = value;
  return value;
}

template <class T>
__device__ T sum_warps(const T* warp_totals, int warps) {
  T sum = 0;
  for (int warp = 0; warp < warps; ++warp) sum += warp_totals[warp];
  return sum;
}

// The row that holds a chunk, by a 32-way search across the warp.
__device__ int find_row(const Wave& wave, int rows, int chunk) {
  const auto count_passed = [&](int row) {
    return __popc(__ballot_sync(kAllLanes, row < rows && wave.chunk_ends[row] <= chunk));
  };
  const int group = rows > kWarpSize ? count_passed(lane_rank() * kWarpSize + kWarpSize - 1) : 0;
  return group * kWarpSize + count_passed(group * kWarpSize + lane_rank());
}

struct Chunk {
  Region region;
  int first;  // the first of its end positions
};

__device__ Chunk locate(const Text& text, int chunk_in_row) {
  const int in_history = chunk_in_row - count_chunks(text, kPrompt);
  if (in_history < 0) return {kPrompt, chunk_in_row * kChunkTokens};
  return {kHistory, in_history * kChunkTokens};
}

// Offers the row a chunk's best match. Returns false, having read nothing, if the row already has
// a match that neither this chunk nor a later one can beat.
__device__ bool search_chunk(const Problem& p, Wave& wave, int row, int chunk_in_row) {
  const Text text = wave.texts[row];
  const auto [region, first] = locate(text, chunk_in_row);
  const int longest = longest_pattern(p, text);
  const uint64_t known = wave.best_of(row).load(cuda::memory_order_relaxed);
  if (__any_sync(kAllLanes, known >= Match::at(longest, region, first).key)) return false;

  // Each lane loads a token of the pattern, which brings it into L1 for the extensions.
  const Token* newest = newest_token(p, text);
  const Token pattern_token = __ldg(newest - min(lane_rank(), longest - 1));
  const int own_first = first + lane_rank();
  const Token* tokens = text.tokens(region) + own_first;
  const int ends_left = text.ends(region) - own_first;
  Token loaded[kTokensPerLane];
#pragma unroll
  for (int i = 0; i < kTokensPerLane; ++i) {
    loaded[i] = i * kWarpSize < ends_left ? __ldg(tokens + i * kWarpSize) : 0;
  }

  const Token wanted = __shfl_sync(kAllLanes, pattern_token, 0);
  unsigned hits = 0;
#pragma unroll
  for (int i = 0; i < kTokensPerLane; ++i) {
    if (i * kWarpSize < ends_left && loaded[i] == wanted) hits |= 1u << i;
  }
  if (!__any_sync(kAllLanes, hits)) return true;

  int best_length = 0, best_end = 0;
  for (; hits && best_length < longest; hits &= hits - 1) {
    const int offset = (__ffs(hits) - 1) * kWarpSize;
    const int limit = min(longest, own_first + offset + 1);
    int length = 1;
    while (length < limit && __ldg(tokens + offset - length) == __ldg(newest - length)) ++length;
    if (length > best_length) best_length = length, best_end = own_first + offset;
  }
  const int length = __reduce_max_sync(kAllLanes, best_length);
  const int end = __reduce_min_sync(kAllLanes, best_length == length ? best_end : INT32_MAX);
  const uint64_t key = Match::at(length, region, end).key;
  if (lane_rank() == 0 && length >= p.min_ngram_size && key > known) wave.offer(row, key);
  return true;
}

// Before a block streams a long run, it looks at the start of each row that the run touches: a
// full match there spares the row. The warps with no row to look at keep memory busy meanwhile.
__device__ void probe_row_starts(const Problem& p, Wave& wave, int rows, int begin, int end) {
  const int row = find_row(wave, rows, begin) + warp_rank();
  if (row < rows && wave.first_chunk(row) < min(end, wave.chunk_ends[row])) {
    search_chunk(p, wave, row, 0);
  } else if (const int ahead = kWarps - 2 - warp_rank(); 0 <= ahead && ahead < kPrefetchedChunks) {
    constexpr int kTokensPerLine = 128 / sizeof(Token);
    const int owner = find_row(wave, rows, begin + ahead);
    const Text text = wave.texts[owner];
    const auto [region, first] = locate(text, begin + ahead - wave.first_chunk(owner));
    const int position = first + lane_rank() * kTokensPerLine;
    if (position < min(first + kChunkTokens, text.ends(region))) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(text.tokens(region) + position));
    }
  }
  __syncthreads();
}

__device__ void search_run(const Problem& p, Wave& wave, int rows, int begin, int end) {
  if (end - begin > kWarps) probe_row_starts(p, wave, rows, begin, end);
  int row = 0, row_begin = 0, row_end = 0;
  for (int chunk = begin + warp_rank(); chunk < end;) {
    if (chunk >= row_end) {
      row = find_row(wave, rows, chunk);
      row_begin = wave.first_chunk(row);
      row_end = wave.chunk_ends[row];
    }
    const bool row_is_open = search_chunk(p, wave, row, chunk - row_begin);
    chunk += row_is_open ? kWarps : (row_end - chunk + kWarps - 1u) / kWarps * kWarps;
  }
}

// Leaves every row's best match in wave.best. The block has searched the chunks [begin, end), and
// the calling thread's row has [row_begin, row_end).
__device__ void exchange(Wave& wave, Mailbox& mailbox, int begin, int end, int row_begin,
                         int row_end) {
  const int rank = thread_rank();
  const bool has_chunks = row_begin < row_end;
  if (has_chunks && begin <= row_begin && row_begin < end) {
    mailbox.publish(Mailbox::of_row(rank), wave.best[rank]);
  }
  // An idle block publishes too. That tells the others that it has read seq_lens_this_time.
  if (begin < end ? row_begin <= begin && begin < row_end : rank == 0) {
    const uint64_t word = static_cast<uint64_t>(rank) << Match::kBits | wave.best[rank];
    mailbox.publish(Mailbox::of_block(blockIdx.x), begin < end ? word : 0);
  }

  uint64_t from_row = has_chunks ? 0 : Mailbox::kPublished;
  uint64_t from_block = rank < gridDim.x ? 0 : Mailbox::kPublished;
  while (!(from_row && from_block)) {
    if (!from_row) from_row = mailbox.slot(Mailbox::of_row(rank)).load(cuda::memory_order_relaxed);
    if (!from_block) {
      from_block = mailbox.slot(Mailbox::of_block(rank)).load(cuda::memory_order_relaxed);
    }
  }
  if (has_chunks) wave.best[rank] = from_row ^ Mailbox::kPublished;
  __syncthreads();

  // Blocks come in row order, so a running maximum leaves each row's best in its last lane. That
  // saves up to 32 lanes from contending for one 64-bit atomic, which shared memory emulates.
  if (warp_rank() * kWarpSize < gridDim.x) {
    cub::WarpScan<uint64_t>::TempStorage unused;
    uint64_t word;
    cub::WarpScan<uint64_t>(unused).InclusiveScan(from_block ^ Mailbox::kPublished, word,
                                                  cuda::maximum<>{});
    const int row = static_cast<int>(word >> Match::kBits);
    const int next_row = __shfl_down_sync(kAllLanes, row, 1);
    const uint64_t key = word & ((uint64_t{1} << Match::kBits) - 1);
    if (key && (lane_rank() == kWarpSize - 1 || next_row != row)) wave.offer(row, key);
  }
  __syncthreads();
}

// Each lane holds one row. The whole warp copies the drafts of each lane that `writes`.
__device__ void write_rows(const Problem& p, bool writes, int64_t index, int base,
                           const Token* tokens, int granted) {
  if (writes) p.seq_lens_this_time[index] = base + granted;
  for (unsigned lanes = __ballot_sync(kAllLanes, writes && granted); lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const auto* from = reinterpret_cast<const Token*>(
        __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(tokens), lane));
    Token* to = p.draft_tokens[index - lane_rank() + lane] + __shfl_sync(kAllLanes, base, lane);
    const int count = __shfl_sync(kAllLanes, granted, lane);
#pragma unroll 1
    for (int i = lane_rank(); i < count; i += kWarpSize) to[i] = __ldg(from + i);
  }
}

__global__ void __launch_bounds__(kThreads, 1) draft(const Problem p) {
  __shared__ Wave wave;
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const int rank = thread_rank();
  int64_t spare = p.threshold;
  int allowance = kFirstAllowance;

  // Waves alternate between two mailboxes: a slow block may still be reading the last one.
  for (int first = 0, parity = 0;; parity ^= 1) {
    // Scratch comes in any state. The barrier that orders this clearing before the exchange
    // completes while the blocks search, so the caller is spared a memset at little cost.
    Mailbox& mailbox = static_cast<Mailbox*>(p.scratch)[parity];
    for (int i = blockIdx.x * kThreads + threadIdx.x; i < Mailbox::kSlots;
         i += gridDim.x * kThreads) {
      mailbox.slots[i] = 0;
    }
    auto cleared = grid.barrier_arrive();

    // Plan.
    const int loaded = min(p.batch - first, kThreads);
    const bool warp_has_rows = warp_rank() * kWarpSize < loaded;
    const int64_t index = int64_t{first} + rank;
    Row row{};
    bool active = false;
    int chunks = 0, row_end = 0;
    int64_t most_spent = 0;
    if (warp_has_rows) {
      if (rank < loaded) active = is_active(p, index), row = load_row(p, index);
      if (row.cap > 0) chunks = count_chunks(row.text, kPrompt) + count_chunks(row.text, kHistory);
      wave.texts[rank] = row.text;
      wave.best[rank] = 0;
      row_end = scan_within_warp(chunks, wave.warp_chunks);
      most_spent = scan_within_warp(int64_t{row.charge} + row.cap, wave.warp_costs);
    }
    const int active_rows = __syncthreads_count(active);
    if (first == 0) {
      spare -= active_rows;
      for (int64_t counted = kThreads; counted < p.batch; counted += kThreads) {
        spare -= __syncthreads_count(counted + rank < p.batch && is_active(p, counted + rank));
      }
    }
    bool joins = false;
    if (rank < loaded) {
      wave.chunk_ends[rank] = row_end += sum_warps(wave.warp_chunks, warp_rank());
      most_spent += sum_warps(wave.warp_costs, warp_rank());
      joins = !is_starved(spare) &&
              (!is_starved(spare - most_spent + row.cap) || row_end - chunks < allowance);
    }
    const int rows = __syncthreads_count(joins);  // those that join are a prefix

    // Search.
    const int total = wave.first_chunk(rows);
    const int per_block = (total + gridDim.x - 1) / gridDim.x;
    const int begin = min(static_cast<int>(blockIdx.x) * per_block, total);
    const int end = min(begin + per_block, total);
    search_run(p, wave, rows, begin, end);
    grid.barrier_wait(std::move(cleared));

    // Exchange.
    if (total > 0) exchange(wave, mailbox, begin, end, joins ? row_end - chunks : row_end, row_end);

    // Settle.
    Draft draft{};
    int64_t spent = 0;
    if (warp_has_rows) {
      row.text = wave.texts[rank];
      draft = draft_after(row, Match{wave.best[rank]});
      spent = scan_within_warp(joins ? int64_t{row.charge} + draft.want : 0, wave.warp_costs);
    }
    __syncthreads();
    const int warps_with_rows = (loaded + kWarpSize - 1u) / kWarpSize;
    const int64_t spare_after = spare - sum_warps(wave.warp_costs, warps_with_rows);
    // Once the budget is spent, the rows that did not join need no search.
    const int settled = is_starved(spare_after) ? loaded : rows;
    if (warp_has_rows) {
      spent += sum_warps(wave.warp_costs, warp_rank());
      const bool writes = rank < settled && rank % gridDim.x == blockIdx.x;
      write_rows(p, writes, index, row.base, draft.tokens,
                 grant(draft.want, spare - spent + draft.want));
    }

    first += settled;
    if (first == p.batch) return;
    spare = spare_after;
    allowance = min(allowance, INT32_MAX / kAllowanceGrowth) * kAllowanceGrowth;
  }
}

}  // namespace

extern "C" int64_t fairlap_ngram_scratch_bytes(const Problem*) {
  return 2 * sizeof(Mailbox);
}

extern "C" const char* fairlap_ngram_gpu_fused(const Problem* p, cudaStream_t stream) {
  if (p->batch == 0) return nullptr;
  int multiprocessors;
  FAIRLAP_TRY(count_multiprocessors(&multiprocessors));
  const int64_t most_chunks =
      p->batch * ((p->prompts.width + p->generated.width) / kChunkTokens + 2);
  const int blocks = static_cast<int>(std::min<int64_t>(
      {multiprocessors, kMaxBlocks, (most_chunks + kMinChunksPerBlock - 1) / kMinChunksPerBlock}));
  void* arguments[] = {const_cast<Problem*>(p)};
  FAIRLAP_TRY(cudaLaunchCooperativeKernel(draft, blocks, kThreads, arguments, 0, stream));
  return nullptr;
}

}  // namespace fairlap::ngram
