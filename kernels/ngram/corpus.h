// The storage of a Corpus, as harness/fairlap/ngram/corpus.py writes it.
//
//   header   The slot of the oldest token, and the number of slots in use. They are here, and not
//            among a launch's arguments, so that a captured graph sees later additions.
//   margin   A copy of the ring's last slots, so that a search can read backwards with no wrapping.
//   ring     The documents. A negative id, a *break*, stands before and after each.
//
// The whole is a multiple of 16 bytes, so that an aligned vector load never ends outside it.
#pragma once

#include "match.h"

namespace fairlap::ngram {

// The ring as one text, oldest token first. Dropped documents stay in memory, but a search that
// reads backwards never matches them, because the slot before the oldest token is a break.
template <class T>
struct Corpus {
  static constexpr int kHeaderWords = 2;
  static constexpr int kMarginWords = 510;
  static constexpr T kBreak = -1;

  const T* slots;
  uint32_t slot_count;
  uint32_t oldest;
  int length;

  FAIRLAP_INLINE Corpus(const T* storage, int slot_count)
      : slots(storage + kHeaderWords + kMarginWords),
        slot_count(slot_count),
        oldest(clamp_length(storage[0], slot_count)),
        length(clamp_length(storage[1], slot_count)) {}

  // A match can end on any position but the last.
  FAIRLAP_INLINE int ends() const { return length > 0 ? length - 1 : 0; }
  FAIRLAP_INLINE bool holds(int position) const {
    return static_cast<uint32_t>(position) < static_cast<uint32_t>(length);
  }
  FAIRLAP_INLINE const T* address(int position) const {
    const uint32_t slot = oldest + position;
    // Unsigned, so the difference is huge unless `slot` is past the end.
    return slots + smaller(slot, slot - slot_count);
  }
  FAIRLAP_INLINE T operator[](int position) const {
    return holds(position) ? read_only(address(position)) : kBreak;
  }
};

}  // namespace fairlap::ngram
