// Neighborhood attention along one axis: who sees whom, and how the axis is cut into pieces.
//
// Dilation splits an axis into groups that never see each other. Positions count within a group.
#include "attention/blocks.cuh"

constexpr int AXES = 3;  // A grid with fewer has a length of 1 along the last ones.

// Divides numbers in [0, 2**31) exactly, by a multiplication.
struct Divisor {
  u32 inverse;
  int shift;

  INLINE static Divisor of(u32 divisor) {
    const int shift = 32 - __clz(divisor - 1);
    if (divisor == 1u << shift) return {1u << 31, shift};
    return {u32((1ull << 31 + shift) / divisor + 1), shift};
  }
  INLINE int divide(u32 number) const { return __umulhi(2 * number, inverse) >> shift; }
};

INLINE int ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }

struct Window {  // As in interface.py.
  int size, stride, dilation, causal;
};

// Both ends of a window rise with its query, so the queries that see a key are a run too.
struct Sight {
  int size, stride, causal;
  int lag;  // How far a window starts before the first query of its stride, away from the edges.
  Divisor by_stride;

  INLINE static Sight of(Window w) {
    const int lag = w.causal ? w.size - w.stride : w.size / 2 - w.stride / 2;
    return {w.size, w.stride, w.causal, lag, Divisor::of(w.stride)};
  }
  INLINE int round_down(int position) const { return by_stride.divide(position) * stride; }

  // In a group of `members`.
  INLINE Range keys_of(int query, int members) const {
    const int begin = max(min(round_down(query) - lag, members - size), 0);
    return {begin, causal ? query + 1 : min(begin + size, members)};
  }
  INLINE Range queries_of(int key, int members) const {
    const int begin = causal ? key : key < size ? 0 : round_down(key - size + lag + stride);
    const int end = key >= members - size ? members : round_down(key + lag) + stride;
    return {begin, min(end, members)};
  }
};

// One axis of one item.
struct Axis {
  Sight sight;
  int length, groups;
  int longest;  // The members of the first group. Others have as many, or one fewer.
  int pitch;    // The rows of the item from one index to the next.

  INLINE int members_of(int group) const {
    return longest - ((longest - 1) * groups + group >= length);
  }
  // The longest piece that is no longer than `room`. Whole strides share their windows.
  INLINE int piece_within(int room) const {
    return room >= longest ? longest : room >= sight.stride ? sight.round_down(room) : room;
  }
  // The keys that a piece of `extent` queries sees, on average and away from the edges.
  INLINE int reach_of(int extent) const {
    const u32 stride = sight.stride;
    const bool is_in_step = sight.round_down(extent) == extent || stride % extent == 0;
    return min((is_in_step ? sight.round_down(extent - 1) : extent - 1) + sight.size, longest);
  }
  // Piece i is number i / groups of group i % groups. Only the last ones would be empty.
  INLINE int count_pieces(int extent) const {
    const int full_rounds = ceil_div(longest, extent) - 1;
    return full_rounds * groups + min(length - full_rounds * extent * groups, groups);
  }
};
