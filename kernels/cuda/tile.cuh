// A block's *tile*: the rows of its span, in one slice of the features, held in shared memory.
//
// Memory is read and written in long, aligned runs that ignore item borders, so its speed does not
// depend on the lengths. Only then are the tile's pieces handed out to threads.
//
// Defines: T, THREADS, COPY_BYTES (per global access), WHOLE_ROWS (there is just one slice),
// VECTOR (neighbouring features per thread), LANES (threads across the features of a piece).
#include "async_copy.cuh"
#include "span.cuh"

constexpr int COPY = COPY_BYTES / sizeof(T);
constexpr int WARPS = THREADS / WARP;
// Threads down the rows of a long piece. A short one has a single row of LANES threads.
constexpr int WARP_ROWS = WARP / LANES;
constexpr int LONGEST_SHORT_PIECE = LANES == 1 ? 32 : 16;

struct Piece {
  int index, begin, end;  // Rows count from the start of the span.
};

// The threads at work on one piece: ROWS of them down its rows, by LANES across its features.
template <int ROWS> struct Team {
  static constexpr int STEP = ROWS;
  INLINE static int row() { return threadIdx.x / LANES % ROWS; }
};

struct Tile {
  i64 index;  // Of the span.
  Span span;
  i64 features, first_feature;
  int columns, pitch;  // Features in this slice, and in a full one.
  T *cells;            // Row r of the span starts at cells + r * pitch.
  u16 *bounds;

  INLINE Tile(const Line &line, i64 features, int slice) : features(features), pitch(slice) {
    extern __shared__ uint4 shared[];
    // Neighbouring blocks take the slices of the same rows.
    const u32 slices = WHOLE_ROWS ? 1 : (features + slice - 1) / slice;
    index = blockIdx.x / slices;
    first_feature = i64(blockIdx.x % slices) * slice;
    columns = min(i64(slice), features - first_feature);
    span = line.span(index);
    // Whole rows are one run of memory, which keeps its alignment here.
    const int lead = WHOLE_ROWS ? span.first.row * features % COPY : 0;
    cells = reinterpret_cast<T *>(shared) + lead;
    bounds = reinterpret_cast<u16 *>(shared) + ((lead + span.rows() * pitch) * sizeof(T) + 1) / 2;
  }

  // Calls move(cell, element, bytes) so as to cover rows [begin, end) of the tile.
  template <class Move> INLINE void cover(int begin, int end, Move move) const {
    const i64 origin = span.first.row * features + first_feature;
    if constexpr (WHOLE_ROWS) {
      constexpr int SECTOR = 32 / sizeof(T);
      const int lead = origin % SECTOR, first = begin * pitch, last = end * pitch;
      const int body = min(first + (-(lead + first) & (COPY - 1)), last);
      const int rest = body + (last - body) / COPY * COPY;
      // Stepping back to a sector's start makes each warp touch whole sectors.
      _Pragma("unroll 4")
      for (int i = body - (lead + body) % SECTOR + threadIdx.x * COPY; i < rest; i += THREADS * COPY) {
        if (i >= body) move(cells + i, origin + i, Bytes<COPY_BYTES>());
      }
      const int edge = first + threadIdx.x < body ? first + threadIdx.x
                                                  : rest + (first + threadIdx.x - body);
      if (edge < last) move(cells + edge, origin + edge, Bytes<sizeof(T)>());
    } else {
      const int across = min(pitch / COPY, THREADS), down = THREADS / across;
      const int row_lane = threadIdx.x / across;
      if (row_lane >= down) return;
      for (int column = threadIdx.x % across * COPY; column < columns; column += across * COPY) {
        _Pragma("unroll 4")
        for (int row = begin + row_lane; row < end; row += down) {
          move(cells + row * pitch + column, origin + row * features + column, Bytes<COPY_BYTES>());
        }
      }
    }
  }

  // `await_copies` and a barrier must follow.
  INLINE void start_loading(const T *values, int begin, int end) const {
    cover(begin, end, [&](T *cell, i64 element, auto unit) {
      start_copy<sizeof unit>(cell, values + element);
    });
  }

  INLINE void load(const Line &line, const T *values) const {
    start_loading(values, 0, span.rows());
    line.load_bounds(span, bounds);
    await_copies();
    __syncthreads();
  }

  INLINE void store(T *out) const {
    cover(0, span.rows(), [&](T *cell, i64 element, auto unit) {
      *reinterpret_cast<decltype(unit) *>(out + element) = *reinterpret_cast<decltype(unit) *>(cell);
    });
  }

  INLINE bool is_head(Piece piece) const { return piece.index == 0 && span.has_head(); }
  INLINE bool is_tail(Piece piece) const {
    return piece.index == span.pieces() - 1 && span.has_tail();
  }

  // Calls work(team, piece, column) for the VECTOR features from each column on. A warp's lanes
  // stay together: one with no column left gets -1.
  template <class SomeTeam, class Work>
  INLINE void for_each_column(SomeTeam team, Piece piece, Work work) const {
    for (int base = 0; base < columns; base += LANES * VECTOR) {
      const int column = base + threadIdx.x % LANES * VECTOR;
      work(team, piece, column < columns ? column : -1);
    }
  }

  // Each warp takes a batch of pieces: the short ones side by side, then the long ones in turn.
  template <class Work> INLINE void for_each_piece(Work work) const {
    const int pieces = span.pieces(), batch = min((pieces + WARPS - 1) / WARPS, WARP_ROWS);
    const int slot = Team<WARP_ROWS>::row();
    for (int first = threadIdx.x / WARP * batch; first < pieces; first += WARPS * batch) {
      const bool has_piece = slot < batch && first + slot < pieces;
      const Piece mine = has_piece ? piece_at(first + slot) : Piece{};
      const bool is_long = WARP_ROWS > 1 && mine.end - mine.begin > LONGEST_SHORT_PIECE;
      if (has_piece && !is_long) for_each_column(Team<1>(), mine, work);
      u32 waiting = __ballot_sync(ALL_LANES, is_long && threadIdx.x % LANES == 0);
      for (; waiting; waiting &= waiting - 1) {
        for_each_column(Team<WARP_ROWS>(), piece_at(first + (__ffs(waiting) - 1) / LANES), work);
      }
    }
  }

  INLINE Piece piece_at(int i) const { return {i, bounds[i], bounds[i + 1]}; }

  // Calls visit(cell, row) on this thread's rows of a piece.
  template <class SomeTeam, class Visit>
  INLINE void for_each_row(SomeTeam, Piece piece, int column, Visit visit) const {
    if (column < 0) return;
    int row = piece.begin + SomeTeam::row();
    T *cell = cells + row * pitch + column;
    _Pragma("unroll 4")
    for (; row < piece.end; row += SomeTeam::STEP, cell += SomeTeam::STEP * pitch) visit(cell, row);
  }
};
