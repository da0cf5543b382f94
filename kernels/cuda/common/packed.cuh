// Neighbouring elements of type T as they lie in memory, and the types that they are computed in.
// Macros: T.
#include "common/numbers.cuh"

typedef decltype(widen(T())) Wide;
typedef Real<T> R;

// N elements, up to 16 bytes, kept as whole words. Halves then take half the registers, and a
// thread does not wait for their load until it widens them.
template <int N> struct Packed {
  Bytes<N * sizeof(T)> bits;

  // The address is aligned to ACCESS elements.
  template <int ACCESS = N> INLINE static Packed read(const T *from) {
    Pack<Pack<T, ACCESS>, N / ACCESS> parts;
    UNROLL for (int i = 0; i < N / ACCESS; i++) parts.at[i] = load<ACCESS>(from + i * ACCESS);
    return bit_cast<Packed>(parts);
  }
  template <int ACCESS = N> INLINE void write(T *to) const {
    const auto parts = bit_cast<Pack<Pack<T, ACCESS>, N / ACCESS>>(bits);
    UNROLL for (int i = 0; i < N / ACCESS; i++) store(to + i * ACCESS, parts.at[i]);
  }

  INLINE Wide operator[](int i) const {
    if constexpr (is_same<T, bf16> && N > 1) {  // Taking the upper half out first would cost more.
      const u32 pair = bit_cast<Pack<u32, (N + 1) / 2>>(bits).at[i / 2];
      return __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
    } else {
      return widen(bit_cast<Pack<T, N>>(bits).at[i]);
    }
  }

  // Element i is `value(i)`, rounded.
  template <class Value> INLINE static Packed of(Value value) {
    if constexpr (SM80_OR_LATER && is_half<T> && N > 1) {
      Pack<u32, (N + 1) / 2> pairs;
      UNROLL for (int i = 0; i < N; i += 2) {
        const float low = value(i), high = value(i + 1);
        pairs.at[i / 2] = pack_pair<T>(low, high);
      }
      return bit_cast<Packed>(pairs);
    } else {
      Pack<T, N> rounded;
      UNROLL for (int i = 0; i < N; i++) rounded.at[i] = narrow<T>(Wide(value(i)));
      return bit_cast<Packed>(rounded);
    }
  }
  INLINE static Packed all(R value) { return of([&](int) { return value; }); }
};
