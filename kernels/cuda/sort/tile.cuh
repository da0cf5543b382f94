// Sorts every piece of a span in shared memory.
//
// A piece of up to SHORT_ROWS is sorted by ranks: by counting, for each key, the keys that precede
// it. A longer one is ranked within each thread's GRAIN rows, and those runs are merged in pairs.
//
// Macros: THREADS, GRAIN, SHORT_ROWS.
#include "sort/keys.cuh"

struct Rows {
  int begin, end;
  INLINE bool is_short() const { return end - begin <= SHORT_ROWS; }
};

// Finds the piece that holds a row in constant time.
struct Borders {
  static constexpr int WORDS = TILE / 32 + 1;
  u32 starts[WORDS];  // A bit for each row that starts a piece, and one for the span's end.
  // For each word: where the piece that enters it begins, and where the one that leaves it ends.
  u16 begins[WORDS], ends[WORDS];

  // A barrier must follow each of these two.
  INLINE void clear() {
    static_assert(WORDS <= THREADS);
    if (threadIdx.x < WORDS) starts[threadIdx.x] = 0;
  }
  // Returns whether this thread met a piece that is not short.
  INLINE bool mark(const u16 *bounds, int pieces) {
    bool found_long = false;
    if (threadIdx.x == 0) atomicOr(starts, 1);
    NO_UNROLL for (int piece = threadIdx.x; piece < pieces; piece += THREADS) {
      const u32 begin = bounds[piece], end = bounds[piece + 1];
      if (begin == end) continue;
      found_long |= end - begin > SHORT_ROWS;
      atomicOr(starts + end / 32, 1u << end % 32);
      NO_UNROLL for (u32 word = begin / 32; word < end / 32; word++) {
        begins[word + 1] = begin, ends[word] = end;
      }
    }
    return found_long;
  }

  INLINE int begin_of(u32 row) const {
    const u32 up_to_row = starts[row / 32] << (31 - row % 32);
    return up_to_row ? row - __clz(up_to_row) : begins[row / 32];
  }
  INLINE Rows piece_of(u32 row) const {
    const u32 past_row = starts[row / 32] >> row % 32 >> 1;
    return {begin_of(row), int(past_row ? row + __ffs(past_row) : ends[row / 32])};
  }
};

// Whether a key comes before another. Of equal keys, that in the earlier row does.
INLINE bool precedes(Key order, u32 row, Key other_order, u32 other_row) {
  if constexpr (sizeof(Key) <= 4) {
    return (u64(order) << 32 | row) < (u64(other_order) << 32 | other_row);
  } else {
    return order < other_order | (order == other_order & row < other_row);
  }
}

// Neighbouring threads take neighbouring rows, so those of one piece read the same key at once.
INLINE void rank_runs(const Key *orders, const Borders &borders, int rows, u16 *sources) {
  NO_UNROLL for (int row = threadIdx.x; row < rows; row += THREADS) {
    Rows run = borders.piece_of(row);
    if (!run.is_short()) {
      const int first = u32(row) / GRAIN * GRAIN;
      run = {max(run.begin, first), min(run.end, first + GRAIN)};
    }
    const Key own = orders[row];
    int rank = run.begin, other = run.begin;
    // Rows are numbered from `other`, so that one side of each tie-break is a constant.
    const auto count = [&](int i) {
      rank += precedes(orders[other + i], i, own, max(row - other, 0));
    };
    NO_UNROLL for (; other + 4 <= run.end; other += 4) {
      UNROLL for (int i = 0; i < 4; i++) count(i);
    }
    UNROLL for (int i = 0; i < 3; i++) {
      if (other + i < run.end) count(i);
    }
    sources[rank] = row;
  }
}

// Each pass merges pairs of stretches of the tile. Every piece is sorted within a stretch, so only
// the one across the middle of a pair has work left. Barriers must precede and follow.
INLINE void merge_runs(const Key *orders, const Borders &borders, int rows, u16 *sources) {
  NO_UNROLL for (int half = 1; half * GRAIN < rows; half *= 2) {  // In threads.
    const auto meet = [&] { half < WARP ? __syncwarp() : __syncthreads(); };
    const int middle = ((threadIdx.x & -half) | half) * GRAIN;
    int first = 0, count = 0, merged[GRAIN];
    meet();
    if (middle < rows) {
      const Rows piece = borders.piece_of(middle);
      const Runs runs{max(piece.begin, middle - half * GRAIN), middle,
                      min(piece.end, middle + half * GRAIN)};
      if (!piece.is_short() && piece.begin < middle) {
        first = max(runs.begin, int(threadIdx.x) * GRAIN);
        count = min(runs.end, int(threadIdx.x + 1) * GRAIN) - first;
      }
      if (count > 0) runs.merge(orders, [&](int row) { return sources[row]; }, first, merged);
    }
    meet();
    if (count <= 0) continue;
    UNROLL for (int i = 0; i < GRAIN; i++) {
      if (i < count) sources[first + i] = merged[i];
    }
  }
}
