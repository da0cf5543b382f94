// Applies the scoring options to a ScoreTile. Every pass scores its tiles through this.
//
// Macros: DECODE, WARP_ROWS.
#include "attention/tiles.cuh"

// Where a tile lies among an item's pairs, and what scoring has found out about this thread's.
// Rows are keys if TRANSPOSED.
template <int COLUMNS, bool TRANSPOSED = false> struct Patch {
  typedef ScoreTile<COLUMNS> Tile;
  static_assert(THREAD_ROWS * Tile::THREAD_COLUMNS <= 32, "a set of a thread's pairs is a u32");
  const int head, first_row, first_column;  // The head is the queries'.
  Tile d_softcap;                           // After `apply_options`.
  u32 dropped = 0;                          // After `draw`.
  u32 hidden = 0;                           // After `Walker` has made the weights.

  INLINE static u32 bit(int m, int n) { return 1u << m * Tile::THREAD_COLUMNS + n; }
  INLINE static u32 bits_of_row(int m) { return bit(m, 0) * ((1u << Tile::THREAD_COLUMNS) - 1); }
  INLINE bool is_hidden(int m, int n) const { return hidden & bit(m, n); }

  INLINE void add_from(const PairTable &table, Tile &tile) const {
    for_each(tile, [&](R &x, int m, int n) { x += table.read<R>(head, query(m, n), key(m, n)); });
  }
  template <class X> INLINE void write(const PairTable &table, Tile &tile) const {
    for_each(tile, [&](R x, int m, int n) {
      if (query(m, n) >= table.queries || key(m, n) >= table.keys) return;
      *table.at<X>(head, query(m, n), key(m, n)) = narrow<X>(x);
    });
  }

  // Takes scaled scores to final ones, but for the band. `may_hide` is as in `Scorer::apply`.
  INLINE void apply_options(Tile &scores, bool may_hide) {
    for_each(d_softcap, [](R &x, int, int) { x = 1; });
    scorer.apply([&](auto option) { apply(option, scores); }, may_hide);
  }
  template <class Option> INLINE void apply(Option option, Tile &scores) {
    for_each(scores, [&](R &score, int m, int n) {
      option({score, d_softcap.at(m, n), head_of(head, row(m)), query(m, n), key(m, n)});
    });
  }
  INLINE void apply(const BoolMask &, Tile &scores) {
    for_each_masked([&](int m, int n) { scores.at(m, n) = -infinity<R>(); });
  }

  // Calls hide(m, n) on each pair that the mask hides. If there is a map, the cell must be mixed.
  template <class Hide> INLINE void for_each_masked(Hide hide) {
    auto unless = [&](auto is_shown) {
      for_each(d_softcap, [&](R &, int m, int n) {
        if (!is_shown(m, n)) hide(m, n);
      });
    };
    if (READS_CELL_BITS && block_mask.mixed) {
      const int top = thread_row(0), left = Tile::thread_column(0);
      if constexpr (TRANSPOSED) {
        const auto words = load<2>(in_global(block_mask.mixed.at(first_column, first_row)) + left);
        unless([&](int m, int n) { return words.at[n % 2] >> top & 1 << n / 2 * 16 + m * 8; });
      } else {
        const u32 word = __ldg(block_mask.mixed.at(first_row, first_column) + top);
        unless([&](int m, int n) { return word >> left & 1 << m * 16 + n / 2 * 8 + n % 2; });
      }
    } else {
      const BoolMask mask = scorer.mask;
      unless([&](int m, int n) {
        return mask.read<u8>(head_of(head, row(m)), query(m, n), key(m, n));
      });
    }
  }

  // Sets `dropped`; the whole warp must call it. The four pairs of a square belong to several
  // lanes. So the lanes draw for the squares in turn, and then fetch their own bits by shuffles.
  INLINE void draw() {
    if (!scorer.dropout) return;
    if constexpr (DECODE) return draw_each_pair();
    constexpr u32 ACROSS = COLUMNS / 2, SQUARES = WARP_ROWS / 2 * ACROSS;
    u32 drawn = 0;
    NO_UNROLL for (u32 turn = 0; turn * WARP < SQUARES; turn++) {
      const u32 square = turn * WARP + threadIdx.x % WARP;
      const u32 row = first_row / 2 + square / ACROSS, column = first_column / 2 + square % ACROSS;
      const u32 half_query = TRANSPOSED ? column : row, half_key = TRANSPOSED ? row : column;
      drawn |= scorer.dropout.draw(head, half_query, half_key) << 4 * turn;
    }
    for_each(d_softcap, [&](R &, int m, int n) {
      const u32 row = thread_row(m), column = Tile::thread_column(n);
      const u32 square = row / 2 * ACROSS + column / 2;
      const u32 word = TRANSPOSED ? column % 2 * 2 + row % 2 : row % 2 * 2 + column % 2;
      const u32 theirs = __shfl_sync(ALL_LANES, drawn, square % WARP);
      if (theirs >> square / WARP * 4 + word & 1) dropped |= bit(m, n);
    });
  }

  // Multiplies each number by 0 if its pair is dropped, and else by `kept`. Weights that feed a
  // product are not scaled up, since as halves they would round worse or overflow. Its result is.
  INLINE void drop(Tile &tile, R kept = 1) const {
    if (!scorer.dropout && kept == 1) return;
    for_each(tile, [&](R &x, int m, int n) { x *= dropped & bit(m, n) ? 0 : kept; });
  }

 private:
  // Neighbouring rows of different heads share no square.
  INLINE void draw_each_pair() {
    NO_UNROLL for (int i = 0; i < THREAD_ROWS * Tile::THREAD_COLUMNS; i++) {
      const int m = i / Tile::THREAD_COLUMNS, n = i % Tile::THREAD_COLUMNS;
      if (scorer.dropout(head_of(head, row(m)), query(m, n), key(m, n)) == 0) dropped |= bit(m, n);
    }
  }

  INLINE int row(int m) const { return first_row + thread_row(m); }
  INLINE int column(int n) const { return first_column + Tile::thread_column(n); }
  INLINE int query(int m, int n) const { return TRANSPOSED ? column(n) : query_of(row(m)); }
  INLINE int key(int m, int n) const { return TRANSPOSED ? row(m) : column(n); }
};
