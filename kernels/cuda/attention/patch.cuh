// Scoring, for the pairs of one warp's rows with COLUMNS columns. Every pass scores through this.
// Each option is a branch that the whole block takes alike, around a loop over a thread's pairs.
//
// Defines: those of either attention_*_tiles.cuh, which must come first.
#include "attention/scoring.cuh"
#include "common/philox.cuh"

// Past the item's edge, this reads the entry at the edge.
template <class X> INLINE X entry_of(const PairTable &table, int head, int query, int key) {
  return __ldg(table.at<X>(head, min(query, scorer.queries - 1), min(key, scorer.keys - 1)));
}

// Takes some scores from scaled to final, but for the band. for_each(visit) must call
// visit(score, cap_slope, query, key) on each. A mask or a bias of -inf hides a NaN too.
template <class ForEach> INLINE void rescore_each(int head, ForEach for_each) {
  if (scorer.cap != 0) {
    for_each([&](R &score, R &cap_slope, int, int) {
      const R bent = tanh(score * scorer.inverse_cap);
      score = rounded_product(scorer.cap, bent), cap_slope = fma(-bent, bent, R(1));
    });
  }
  if (scorer.bias) {
    for_each([&](R &score, R &, int query, int key) {
      const R bias = entry_of<R>(scorer.bias, head, query, key);
      score = bias == -infinity<R>() ? bias : score + bias;
    });
  }
  if (scorer.slopes) {
    const R slope = __ldg(scorer.slopes + head);
    for_each([&](R &score, R &, int query, int key) {
      score = fma(-slope, R(abs(key - query - scorer.shift)), score);
    });
  }
  if (scorer.mask) {
    for_each([&](R &score, R &, int query, int key) {
      if (!entry_of<u8>(scorer.mask, head, query, key)) score = -infinity<R>();
    });
  }
}

// For one pair alone; `Patch::draw` shares the work among a warp's.
INLINE bool is_dropped(int head, int query, int key) {
  if (scorer.threshold == 0) return false;
  const auto words = philox(query / 2, key / 2, head, scorer.item, scorer.seed);
  auto of_key = [&](int i) { return key % 2 ? words.at[i + 1] : words.at[i]; };
  return (query % 2 ? of_key(2) : of_key(0)) < scorer.threshold;
}

// Rows are keys if TRANSPOSED. (m, n) names one of this thread's pairs, as in `Pairs`.
template <int COLUMNS, bool TRANSPOSED = false> struct Patch {
  typedef Pairs<COLUMNS> Numbers;
  static constexpr int THREAD_COLUMNS = Numbers::THREAD_COLUMNS;
  static_assert(THREAD_ROWS * THREAD_COLUMNS <= 32, "a set of a thread's pairs is a u32");
  const int head, first_row, first_column;  // The head is the queries'.
  Numbers cap_slopes;                       // After `rescore`, if there is a cap.
  u32 dropped = 0;                          // After `draw`.
  u32 hidden = 0;                           // After `Walker::reweigh`.

  INLINE static u32 bit(int m, int n) { return 1u << m * THREAD_COLUMNS + n; }
  INLINE bool is_hidden(int m, int n) const { return hidden & bit(m, n); }

  template <class Visit> INLINE static void for_each(Visit visit) {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      UNROLL for (int n = 0; n < THREAD_COLUMNS; n++) visit(m, n);
    }
  }

  template <class X> INLINE X read(const PairTable &table, int m, int n) const {
    return entry_of<X>(table, head, query(m, n), key(m, n));
  }
  template <class X> INLINE void write(const PairTable &table, Numbers &numbers) const {
    for_each([&](int m, int n) {
      if (query(m, n) >= scorer.queries || key(m, n) >= scorer.keys) return;
      *table.at<X>(head, query(m, n), key(m, n)) = narrow<X>(numbers.at(m, n));
    });
  }

  // Takes each score(m, n) from scaled to final, but for the band.
  template <class Score> INLINE void rescore(Score score) {
    for_each([&](int m, int n) { cap_slopes.at(m, n) = 1; });
    rescore_each(head, [&](auto visit) {
      for_each([&](int m, int n) {
        visit(score(m, n), cap_slopes.at(m, n), query(m, n), key(m, n));
      });
    });
  }

  // Sets `dropped`; the whole warp must call it. One draw serves a square of 2 x 2 pairs, which
  // belong to several lanes. So the lanes take the squares in turn, and then fetch their own bits.
  INLINE void draw() {
    if (scorer.threshold == 0) return;
    constexpr u32 ACROSS = COLUMNS / 2, SQUARES = WARP_ROWS / 2 * ACROSS;
    u32 drawn = 0;
    _Pragma("unroll 1")
    for (u32 turn = 0; turn * WARP < SQUARES; turn++) {
      const u32 square = turn * WARP + threadIdx.x % WARP;
      const u32 row = first_row / 2 + square / ACROSS, column = first_column / 2 + square % ACROSS;
      const auto words = philox(TRANSPOSED ? column : row, TRANSPOSED ? row : column, head,
                                scorer.item, scorer.seed);
      UNROLL for (int i = 0; i < 4; i++) {
        drawn |= u32(words.at[i] < scorer.threshold) << 4 * turn + i;
      }
    }
    for_each([&](int m, int n) {
      const u32 row = thread_row(m), column = Numbers::thread_column(n);
      const u32 square = row / 2 * ACROSS + column / 2;
      const u32 word = TRANSPOSED ? column % 2 * 2 + row % 2 : row % 2 * 2 + column % 2;
      const u32 theirs = __shfl_sync(ALL_LANES, drawn, square % WARP);
      if (theirs >> square / WARP * 4 + word & 1) dropped |= bit(m, n);
    });
  }

  // Multiplies each number(m, n) by 0 if its pair is dropped, and else by `kept`. Weights that feed
  // a product leave `kept_scale` to its result: in a half they would round worse, or overflow.
  template <class Number> INLINE void drop(Number number, R kept = 1) const {
    if (scorer.threshold == 0 && kept == 1) return;
    for_each([&](int m, int n) { number(m, n) *= dropped & bit(m, n) ? 0 : kept; });
  }

 private:
  INLINE int row(int m) const { return first_row + thread_row(m); }
  INLINE int column(int n) const { return first_column + Numbers::thread_column(n); }
  INLINE int query(int m, int n) const { return TRANSPOSED ? column(n) : row(m); }
  INLINE int key(int m, int n) const { return TRANSPOSED ? row(m) : column(n); }
};

// The numbers of `pairs`, in the form that `rescore` and `drop` take.
template <int COLUMNS> INLINE auto each_of(Pairs<COLUMNS> &pairs) {
  return [&](int m, int n) -> R & { return pairs.at(m, n); };
}
