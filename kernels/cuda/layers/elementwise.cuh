// A flat array, 16 bytes to a thread. Inputs are aligned to READ elements, and results to WRITE.
// Macros: T, THREADS, READ, WRITE.
#include "common/packed.cuh"

constexpr int VECTOR = 16 / sizeof(T);
typedef Packed<VECTOR> Vector;

INLINE i64 first_element() { return (i64(blockIdx.x) * THREADS + threadIdx.x) * VECTOR; }

// This thread's elements. Those past the end are zero.
INLINE Vector read_own(const T *from, i64 size) {
  const i64 at = first_element();
  if (at + VECTOR <= size) return Vector::read<READ>(from + at);
  Pack<T, VECTOR> last = {};
  UNROLL for (int i = 0; i < VECTOR - 1; i++) {
    if (at + i < size) last.at[i] = from[at + i];
  }
  return bit_cast<Vector>(last);
}

template <class Value> INLINE void write_own(T *to, i64 size, Value value) {
  const i64 at = first_element();
  const Vector own = Vector::of(value);
  if (at + VECTOR <= size) return own.write<WRITE>(to + at);
  UNROLL for (int i = 0; i < VECTOR - 1; i++) {
    if (at + i < size) to[at + i] = bit_cast<Pack<T, VECTOR>>(own).at[i];
  }
}
