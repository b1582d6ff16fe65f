// The fields of a Problem that one kind of Row reads, packed for a launch.
//
// On an H100, every fourth launch starts up to 1 us late if its parameters exceed about 200 bytes.
// A whole Problem does.
#pragma once

#include <cstring>

#include "../problem.h"

namespace fairlap::topk::native {

// Wider fields come first, so that each is aligned.
template <class Row, class Visit>
__host__ __device__ constexpr void for_each_field(Problem& p, Visit visit) {
  constexpr bool kIsRagged = Row::kIsTransform && !Row::kHasPages;
  Transform& t = p.transform;
  const auto for_each_column = [&](auto use) {
    use(p.lengths.per_row);
    use(Row::kIsTransform ? t.starts : p.k.per_row);
    if (kIsRagged) use(t.offsets);
    if (Row::kHasPages) use(t.value_rows), use(t.value_starts);
  };
  const auto tensor = [&](auto& tensor) { visit(tensor.data), visit(tensor.stride); };
  for_each_column(tensor);
  tensor(p.keys), tensor(p.values_out);
  if (!Row::kIsTransform) tensor(p.keys_out), visit(p.key_pad);
  if (Row::kGathers) tensor(p.values);
  if (Row::kHasPages) tensor(t.indices_out);
  visit(p.value_pad), visit(p.fallbacks);
  visit(p.lengths.limit), visit(p.k.limit), visit(p.rows), visit(p.tie_break);
  if (Row::kHasPages) visit(t.value_row_count), visit(t.value_width), visit(t.page_bits);
  if (kMayDeriveLengths) visit(t.next_n), visit(t.compress_ratio);
  if (!Row::kIsTransform) visit(p.largest), visit(p.sorted);
  visit(p.padded);
  if (kMayDeriveLengths) visit(t.lengths_are_ends);
  if (kMayHaveInt64) for_each_column([&](IntColumn& column) { visit(column.is_int64); });
}

template <class Row>
__host__ __device__ constexpr int packed_size() {
  Problem p{};
  int size = 0;
  for_each_field<Row>(p, [&](auto& field) { size += sizeof field; });
  return size;
}

template <class Row>
class Arguments {
 public:
  __host__ __device__ explicit Arguments(Problem p) {
    int at = 0;
    for_each_field<Row>(p, [&](auto& field) {
      memcpy(bytes + at, &field, sizeof field);
      at += sizeof field;
    });
  }

  // This costs nothing: each field is still read from the parameters where it is used.
  __device__ __forceinline__ Problem unpack() const {
    Problem p{};
    int at = 0;
    for_each_field<Row>(p, [&](auto& field) {
      memcpy(&field, bytes + at, sizeof field);
      at += sizeof field;
    });
    return p;
  }

 private:
  alignas(8) char bytes[packed_size<Row>()];
};

}  // namespace fairlap::topk::native
