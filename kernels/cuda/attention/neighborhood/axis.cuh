// Neighborhood attention along one axis: who sees whom, and how the axis is cut into slices.
//
// Dilation splits an axis into groups that never see each other. Positions count within a group.
#include "attention/blocks.cuh"

INLINE int ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }

// A query's window is a run of keys. Neither end of it moves back as the query moves on, so the
// queries that see a key are a run too.
struct AxisWindow {
  int size, stride, causal;
  int lag;  // How far a window starts before the first query of its stride, away from the edges.
  Divisor by_stride;

  INLINE static AxisWindow of(Window w) {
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
  AxisWindow window;
  int length, groups;
  int longest;  // The members of the first group. Others have as many, or one fewer.
  int pitch;    // The rows of the item from one index to the next.

  INLINE int members_of(int group) const {
    return longest - ((longest - 1) * groups + group >= length);
  }
  // The longest slice that is no longer than `room`. Whole strides share their windows.
  INLINE int slice_within(int room) const {
    return room >= longest ? longest : room >= window.stride ? window.round_down(room) : room;
  }
  // The keys that a slice of `extent` queries sees, on average and away from the edges.
  INLINE int reach_of(int extent) const {
    const u32 stride = window.stride;
    const bool is_in_step = window.round_down(extent) == extent || stride % extent == 0;
    return min((is_in_step ? window.round_down(extent - 1) : extent - 1) + window.size, longest);
  }
  // Slice i is number i / groups of group i % groups. Only the last ones would be empty.
  INLINE int count_slices(int extent) const {
    const int full_rounds = ceil_div(longest, extent) - 1;
    return full_rounds * groups + min(length - full_rounds * extent * groups, groups);
  }
};
