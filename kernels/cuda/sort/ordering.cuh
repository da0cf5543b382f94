// How sorts and selections compare keys. KEY is unsigned, of the keys' size.
//
// Macros: KEY.
#include "common/numbers.cuh"

typedef KEY Key;

// Turns a key's bits into its *order*, as kernels/ordering.py describes, but unsigned. No float
// instruction sees a key, so subnormals are not taken for zero.
struct Ordering {
  static constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
  Key infinity, flip;

  INLINE Ordering(i64 infinity, i64 flip) : infinity(infinity), flip(flip ^ SIGN) {}

  INLINE Key operator()(Key bits) const {
    const Key size = bits & (SIGN - 1);
    const Key of_float = size > infinity ? SIGN - 1 : bits & SIGN ? -size : size;
    return (infinity ? of_float : bits) ^ flip;
  }
};
