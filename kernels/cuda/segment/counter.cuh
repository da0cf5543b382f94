// A counter in scratch memory that no launch has cleared.
//
// A word holds a count only while its upper 48 bits equal the launcher's *tag*. Any other value
// stands for zero. The last thread to count removes the tag, so none is left behind for a later
// launch, or for a replay of this one. The tag is drawn at random when the library is loaded, so
// whatever the memory held before matches it with a chance of 2^-48.
#include "common/numbers.cuh"

struct Counter {
  static constexpr u64 COUNT_BITS = 0xffff;
  u64 *word, tag;

  INLINE bool is_tagged(u64 value) const { return (value & ~COUNT_BITS) == tag; }

  // Adds one, and returns the count before that. It must be called exactly `total` times in all.
  INLINE int add_one(int total) const {
    const u64 all_others = tag + (total - 1);
    u64 seen = atomicCAS(word, all_others, 0);
    if (seen == all_others) return total - 1;
    if (!is_tagged(seen)) {
      // Only another caller can have changed the word, and it would have left the tag.
      if (atomicCAS(word, seen, tag + 1) == seen) return 0;
    }
    seen = atomicAdd(word, 1);
    if (seen == all_others) atomicExch(word, 0);
    return seen & COUNT_BITS;
  }

  // The caller must add to the counter after this, so that the tag stays until it has been seen.
  INLINE void await_first() const {
    while (!is_tagged(*static_cast<volatile u64 *>(word))) __nanosleep(100);
  }
};
