// A block's *tile*: the rows of its span, in one *slice* of SLICE features, held in shared memory.
// With WHOLE_ROWS there is just one slice.
//
// Global memory is accessed COPY_BYTES at a time, in long aligned runs that ignore item borders. So
// its speed does not depend on the lengths. Only then are the pieces handed out to teams, in which
// a thread takes VECTOR neighbouring features.
//
// Macros: T, THREADS, COPY_BYTES, LANES, OVERHANG, SLICE, SPAN, VECTOR, WHOLE_ROWS.
#include "common/async_copy.cuh"
#include "common/packed.cuh"
#include "common/merge_path.cuh"
#include "common/team.cuh"

struct Piece {
  int index, begin, end;  // Rows count from the start of the span.
  INLINE int rows() const { return end - begin; }
};

struct Tile {
  i64 index;  // Of the span.
  Span span;
  i64 features, first_feature;
  u32 slice, slices;
  int columns;  // The features in this slice. The last may have fewer than SLICE.
  T *cells;     // Row r of the span starts at cells + r * SLICE.
  u16 *bounds;

  // Neighbouring tiles take the slices of the same rows. `cover` must follow.
  INLINE Tile(u32 number, i64 all_features) : features(WHOLE_ROWS ? SLICE : all_features) {
    slices = (features + SLICE - 1) / SLICE;
    index = number / slices, slice = number % slices;
    first_feature = i64(slice) * SLICE;
    columns = min(i64(SLICE), features - first_feature);
  }

  // Makes room in shared memory for these rows.
  INLINE void cover(const Span &rows) {
    span = rows;
    const int lead = lead_of<T>();
    cells = dynamic_shared<T>() + lead;
    bounds = dynamic_shared<u16>() + ((lead + span.rows() * SLICE) * sizeof(T) + 1) / 2;
  }

  // The tile's span as `partition` listed it, in shared memory. The whole block must call this.
  INLINE const Span &listed_span(const Coord *coords) const {
    __shared__ Span listed;
    if (threadIdx.x < sizeof(Span) / sizeof(uint4)) {
      reinterpret_cast<uint4 *>(&listed)[threadIdx.x] =
          __ldg(reinterpret_cast<const uint4 *>(coords + index) + threadIdx.x);
    }
    __syncthreads();
    return listed;
  }

  INLINE Tile(const Coord *coords, i64 all_features, u32 number = blockIdx.x)
      : Tile(number, all_features) {
    cover(listed_span(coords));
  }

  // Whole rows are one run of memory. Skipping this many cells aligns it alike in shared memory.
  template <class Cell> INLINE int lead_of() const {
    return WHOLE_ROWS ? u32(span.first.row) * SLICE % int(CACHE_LINE / sizeof(Cell)) : 0;
  }

  // One thread's evenly spaced accesses. Each uses up STEP of what is `left`.
  template <int BYTES, int STEP, int CELLS_APART, class Cell, class Element, class Move>
  INLINE static void move_run(Cell *cell, Element *element, i64 apart, int left, Move move) {
    constexpr int BATCH = 4;
    NO_UNROLL for (; left > (BATCH - 1) * STEP; left -= BATCH * STEP) {
      UNROLL for (int i = 0; i < BATCH; i++, cell += CELLS_APART, element += apart) {
        move(cell, element, Bytes<BYTES>());
      }
    }
    UNROLL for (int i = 0; i < BATCH - 1; i++, cell += CELLS_APART, element += apart) {
      if (i * STEP < left) move(cell, element, Bytes<BYTES>());
    }
  }

  // Calls move(cell, element, unit) on all of rows [begin, end) of the tile and of `array`,
  // in units of BYTES where they fit.
  template <int BYTES, class Cell, class Element, class Move>
  INLINE void for_each_access(Cell *cells, Element *array, int begin, int end, Move move) const {
    constexpr int COPY = BYTES / sizeof(Cell), LINE = CACHE_LINE / sizeof(Cell);
    const i64 origin = span.first.row * features + first_feature;
    array += origin;
    if constexpr (WHOLE_ROWS) {
      constexpr int STEP = THREADS * COPY;
      const int lead = origin & (LINE - 1), first = begin * SLICE, last = end * SLICE;
      const int body = min(first + (-(lead + first) & (COPY - 1)), last);
      const int rest = body + ((last - body) & -COPY);
      // Stepping back to a line's start makes each warp touch whole lines.
      int i = body - ((lead + body) & (LINE - 1) & -COPY) + threadIdx.x * COPY;
      if (i >= body && i < rest) move(cells + i, array + i, Bytes<BYTES>());
      i += STEP;
      move_run<BYTES, STEP, STEP>(cells + i, array + i, STEP, rest - i, move);
      // The few elements at both ends that fill no whole unit.
      const int edge = first + threadIdx.x + (first + threadIdx.x < body ? 0 : rest - body);
      if (edge < last) move(cells + edge, array + edge, Bytes<sizeof(Cell)>());
    } else {
      constexpr int UNITS = (SLICE + COPY - 1) / COPY;
      constexpr int ACROSS = UNITS < THREADS ? UNITS : THREADS, DOWN = THREADS / ACROSS;
      const int first_row = begin + threadIdx.x / ACROSS;
      if (threadIdx.x >= ACROSS * DOWN) return;
      UNROLL for (int pass = 0; pass < SLICE; pass += ACROSS * COPY) {
        const int column = pass + threadIdx.x % ACROSS * COPY;
        if (column >= columns) return;
        move_run<BYTES, DOWN, DOWN * SLICE>(cells + first_row * SLICE + column,
                                            array + first_row * features + column, DOWN * features,
                                            end - first_row, move);
      }
    }
  }

  // `await_copies` and a barrier must follow.
  INLINE void start_loading(const T *values, int begin, int end) const {
    for_each_access<COPY_BYTES>(cells, values, begin, end, [](T *cell, const T *from, auto unit) {
      start_copy<sizeof unit>(cell, from);
    });
  }

  // `from` is laid out as `cells` is, after a lead of its own.
  template <int BYTES, class Cell> INLINE void store(Cell *from, Cell *out) const {
    for_each_access<BYTES>(from, out, 0, span.rows(), [](Cell *cell, Cell *element, auto unit) {
      *reinterpret_cast<decltype(unit) *>(element) = *reinterpret_cast<decltype(unit) *>(cell);
    });
  }

  INLINE Piece piece_at(int i) const { return {i, bounds[i], bounds[i + 1]}; }
  INLINE bool is_head(Piece piece) const { return piece.index == (span.has_head() ? 0 : -1); }
  INLINE bool is_tail(Piece piece) const {
    return piece.index == (span.has_tail() ? span.pieces() - 1 : -1);
  }

  // Loads the tile, and calls work(team, piece, column) on all of it.
  template <class Work>
  INLINE void for_each_piece(const T *values, const i64 *offsets, Work work) const {
    start_loading(values, 0, span.rows());
    MergePath{offsets, 1}.load_bounds(span, bounds);
    distribute_pieces(work);
  }

  // Waits for what the block is loading, the bounds included. Then a short piece goes to one row of
  // threads, a medium one to a warp, and a long one to the whole block.
  template <class Work> INLINE void distribute_pieces(Work work) const {
    constexpr int WARPS = THREADS / WARP;
    constexpr int LONGEST_FOR_ROW = LANES == 1 ? 32 : 16;
    constexpr int LONGEST_FOR_WARP = SPAN / 4 > LONGEST_FOR_ROW ? SPAN / 4 : LONGEST_FOR_ROW;
    __shared__ int long_count, long_pieces[(SPAN + OVERHANG) / LONGEST_FOR_WARP + 1];
    if (threadIdx.x == 0) long_count = 0;
    await_copies();
    __syncthreads();

    const int pieces = span.pieces(), slot = WarpTeam::row();
    const int batch = min((pieces + WARPS - 1) / WARPS, WarpTeam::ROWS);
    for (int first = threadIdx.x / WARP * batch; first < pieces; first += WARPS * batch) {
      int rows = 0;
      if (slot < batch && first + slot < pieces) {
        const Piece mine = piece_at(first + slot);
        rows = mine.rows();
        if (rows <= LONGEST_FOR_ROW) for_each_column(RowTeam(), mine, work);
      }
      u32 waiting = __ballot_sync(ALL_LANES, rows > LONGEST_FOR_ROW && threadIdx.x % LANES == 0);
      for (; waiting; waiting &= waiting - 1) {
        const Piece piece = piece_at(first + (__ffs(waiting) - 1) / LANES);
        if (piece.rows() <= LONGEST_FOR_WARP) {
          for_each_column(WarpTeam(), piece, work);
        } else if (threadIdx.x % WARP == 0) {
          long_pieces[atomicAdd(&long_count, 1)] = piece.index;  // No result depends on the order.
        }
      }
    }
    __syncthreads();
    for (int i = 0; i < long_count; i++) {
      for_each_column(BlockTeam(), piece_at(long_pieces[i]), work);
    }
  }

  // Calls work(team, piece, column) for the VECTOR features from each column on. A team calls
  // it together, so some threads get a `column` past the slice.
  template <class SomeTeam, class Work>
  INLINE void for_each_column(SomeTeam team, Piece piece, Work work) const {
    NO_UNROLL for (int base = 0; base < SLICE; base += LANES * VECTOR) {
      work(team, piece, base + int(threadIdx.x % LANES) * VECTOR);
    }
  }

  // Calls visit(vector, row, cell) on this thread's rows of a piece.
  template <class SomeTeam, class Visit>
  INLINE void for_each_row(SomeTeam, Piece piece, int column, Visit visit) const {
    constexpr int STEP = SomeTeam::ROWS, BATCH = VECTOR == 1 ? 4 : 2, APART = STEP * SLICE / VECTOR;
    if (column >= columns) return;
    const int first = piece.begin + SomeTeam::row();
    auto *cell = reinterpret_cast<Packed<VECTOR> *>(cells + first * SLICE + column);
    NO_UNROLL
    for (int left = piece.end - first; left > 0; left -= BATCH * STEP, cell += BATCH * APART) {
      Packed<VECTOR> batch[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) {
        if (i == 0 || i * STEP < left) batch[i] = cell[i * APART];
      }
      UNROLL for (int i = 0; i < BATCH; i++) {
        const int row = piece.end - left + i * STEP;
        if (i == 0 || i * STEP < left) visit(batch[i], row, cell[i * APART]);
      }
    }
  }
};
