// Top-k on the CPU: a threshold filter over each row, and quickselect on what passes it.
#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

#include "problem.h"

namespace fairlap::topk {
namespace {

constexpr int64_t kThreadedKeys = 8192;  // fewer are done before threads would start
constexpr int kGroupKeys = 32;           // compared with the threshold at once
constexpr int kMinSpareCandidates = 256;

// An integer that is smaller for a better key. Floats order by their bits, as in CUB.
template <class Bits, bool kRotates>
struct Ranking {
  Bits magnitude;  // all bits but the sign for floats, and none for integers
  Bits reversal;   // all bits where the largest are wanted
  Bits rotation;   // so many of the lowest keys wrap to the top; optional, since it costs 5%

  Bits operator()(Bits key) const {
    const std::make_unsigned_t<Bits> ascending = key ^ (key < 0 ? magnitude : 0);
    return static_cast<Bits>(ascending - (kRotates ? rotation : 0)) ^ reversal;
  }
};

// A rank and then a place in the scan, packed so that one comparison orders by both.
template <class Bits>
using Candidate = std::conditional_t<sizeof(Bits) == 8, __int128, int64_t>;

template <class Bits>
Candidate<Bits> pack(Bits rank, int place) {
  return rank * (Candidate<Bits>{1} << 32) + place;
}

// Leaves the k best of `length` keys in `best`. Of equal keys, the first in the scan wins.
template <int kStep, class Ranking, class Bits>
void select(const Bits* keys, int length, int k, Ranking rank_of,
            std::vector<Candidate<Bits>>& best) {
  const int room = std::min(length, k + std::max(k, kMinSpareCandidates));
  best.resize(room + kGroupKeys);
  int count = 0, place = 0;
  for (; place < room; ++place) best[count++] = pack(rank_of(keys[place * kStep]), place);

  while (count > k) {
    std::nth_element(best.begin(), best.begin() + k - 1, best.begin() + count);
    const Bits threshold = static_cast<Bits>(best[k - 1] >> 32);
    for (count = k; place < length && count < room; place += kGroupKeys) {
      const int group = std::min(kGroupKeys, length - place);
      uint32_t passed = 0;
      for (int i = 0; i < group; ++i) {
        passed |= uint32_t{rank_of(keys[(place + i) * kStep]) < threshold} << i;
      }
      for (; passed; passed &= passed - 1) {
        const int at = place + __builtin_ctz(passed);
        best[count++] = pack(rank_of(keys[at * kStep]), at);
      }
    }
  }
  best.resize(k);
}

template <class Function>
void with_bits(int item_bytes, Function function) {
  if (item_bytes == 1) function(int8_t{});
  if (item_bytes == 2) function(int16_t{});
  if (item_bytes == 4) function(int32_t{});
  if (item_bytes == 8) function(int64_t{});
}

template <class Bits, bool kRotates>
void solve_row(const Problem& p, int row, std::vector<Candidate<Bits>>& best) {
  const Ranking<Bits, kRotates> rank_of{
      is_float(p.key_type) ? std::numeric_limits<Bits>::max() : Bits{0},
      p.largest ? Bits{-1} : Bits{0}, static_cast<Bits>(p.negative_nans)};
  const Window window =
      p.values.item_bytes ? p.window<true, true>(row) : p.window<true, false>(row);
  const int length = window.length, requested = window.k, valid = std::min(length, requested);
  const Bits* keys = p.keys.row<const Bits>(row) + window.start;
  const bool backwards = p.tie_break == TieBreak::kLargerIndex;
  if (valid > 0 && backwards) select<-1>(keys + length - 1, length, valid, rank_of, best);
  if (valid > 0 && !backwards) select<1>(keys, length, valid, rank_of, best);
  if (p.sorted) std::sort(best.begin(), best.begin() + valid);

  const auto write = [&](const AnyMatrix& to, uint64_t pad, auto item_at) {
    using Item = decltype(item_at(0));
    Item* slots = to.row<Item>(row);
    for (int slot = 0; slot < valid; ++slot) {
      const int place = static_cast<int32_t>(best[slot]);
      slots[slot] = item_at(backwards ? length - 1 - place : place);
    }
    if (p.padded) std::fill(slots + valid, slots + requested, static_cast<Item>(pad));
  };
  if (p.keys_out.item_bytes) write(p.keys_out, p.key_pad, [&](int column) { return keys[column]; });
  with_bits(p.values_out.item_bytes, [&](auto bits) {
    using Value = decltype(bits);
    const Transform& transform = p.transform;
    const Value* values = p.values.row<const Value>(window.value_row) + window.value_start;
    const auto index_of = [&](int column) -> Value { return window.shifted(column); };
    if (!p.values.item_bytes) return write(p.values_out, p.value_pad, index_of);
    if (transform.indices_out.item_bytes) write(transform.indices_out, p.value_pad, index_of);
    write(p.values_out, p.value_pad, [&](int column) -> Value {
      const int32_t index = window.shifted(column);
      const Value value = values[index >> transform.page_bits];
      return transform.page_bits ? transform.place_in(value, index) : value;
    });
  });
}

template <class Bits, bool kRotates>
void solve(const Problem& p) {
  const int64_t work = int64_t{p.rows} * std::max(p.lengths.limit, p.k.limit);
  const auto solve_one = [&](int row) {
    static thread_local std::vector<Candidate<Bits>> best;
    solve_row<Bits, kRotates>(p, row, best);
  };
  // Not OpenMP's own `if`, which still takes half a microsecond to form a team of one.
  if (p.rows > 1 && work >= kThreadedKeys) {
#pragma omp parallel for schedule(guided)
    for (int row = 0; row < p.rows; ++row) solve_one(row);
  } else {
    for (int row = 0; row < p.rows; ++row) solve_one(row);
  }
}

}  // namespace

extern "C" const char* fairlap_topk_cpu(const Problem* p, void*) {
  with_bits(p->keys.item_bytes, [&](auto bits) {
    using Bits = decltype(bits);
    p->negative_nans ? solve<Bits, true>(*p) : solve<Bits, false>(*p);
  });
  return nullptr;
}

}  // namespace fairlap::topk
