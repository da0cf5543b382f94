// Short items of scalars. A thread for each item would leave most lanes waiting for the longest,
// so each thread takes an equal *stretch* of STRETCH rows of the tile instead, and makes a
// segmented scan of it. Flags mark where pieces end, so no total ever holds rows of two items.
//
// A stretch is an odd number of 16-byte *chunks*, which puts neighbours in different banks.
//
// Macros: T, THREADS, Out, OVERHANG, SLICE, SPAN, STRETCH.
#include "segment/tile.cuh"

constexpr int CHUNK = 16 / sizeof(T);

// A bit for each cell, set where a piece starts. A barrier must follow each change.
struct StartFlags {
  static constexpr int WORDS = THREADS * STRETCH / 32 + 2;
  u32 words[WORDS];

  INLINE void clear() {
    static_assert(WORDS <= THREADS);
    if (threadIdx.x < WORDS) words[threadIdx.x] = 0;
  }
  INLINE void set(u32 cell) { atomicOr(words + cell / 32, 1u << cell % 32); }
  INLINE u32 from(u32 cell) const {
    return __funnelshift_r(words[cell / 32], words[cell / 32 + 1], cell);
  }
};

struct Stretch {
  static constexpr int WARPS = THREADS / WARP;
  static_assert(SLICE == 1 && STRETCH < 32 && SPAN + OVERHANG + CHUNK <= THREADS * STRETCH);
  // What the first stretch holds ahead of the tile, and the last behind it, is zeros.
  int lead;
  T *first_cell;  // Of the first stretch.
  bool has_rows;
  u32 ends;    // Bit i is set if a piece ends with this stretch's cell i.
  u32 closed;  // The lanes of this warp whose stretch holds such an end.

  // Loads the tile, and calls visit(piece, row) as `for_each_bound` does. `flags` must be clear.
  template <class Visit>
  INLINE Stretch(const Tile &tile, const T *values, const i64 *offsets, StartFlags &flags,
                 Visit visit)
      : lead(tile.lead_of<T>() % CHUNK), first_cell(tile.cells - lead) {
    const int rows = tile.span.rows();
    tile.start_loading(values, 0, rows);
    if (threadIdx.x < lead) first_cell[threadIdx.x] = T();
    if (threadIdx.x < STRETCH) tile.cells[rows + threadIdx.x] = T();
    MergePath{offsets, 1}.for_each_bound(tile.span, [&](int piece, u32 row) {
      flags.set(lead + row);
      visit(piece, row);
    });
    await_copies();
    __syncthreads();
    has_rows = threadIdx.x * STRETCH < lead + rows;
    ends = has_rows ? flags.from(threadIdx.x * STRETCH + 1) & (1u << STRETCH) - 1 : 1;
    closed = __ballot_sync(ALL_LANES, ends);
  }

  INLINE T *cells() const { return first_cell + threadIdx.x * STRETCH; }

  // An X for each cell of the stretches: the cell itself if it is large enough.
  template <class X> INLINE X *workspace() const {
    static_assert(sizeof(X) == (sizeof(Out) < 4 ? 4 : sizeof(Out)), "as tiling.py makes room");
    if constexpr (sizeof(X) == sizeof(T)) return reinterpret_cast<X *>(first_cell);
    constexpr int TILE_BYTES = (THREADS + 1) * STRETCH * sizeof(T) + 2 * CACHE_LINE;
    return reinterpret_cast<X *>(dynamic_shared<u8>() + TILE_BYTES);
  }

  INLINE static u32 *closed_lanes() {
    __shared__ u32 of_warp[WARPS];
    return of_warp;
  }

  // The block's segmented scan. `open` is the total of this stretch's cells after its last end.
  // Returns the total of its first piece's cells in earlier stretches.
  template <class X, class Op> INLINE X carry_in(X open, X none, Op op) const {
    __shared__ X open_of_warp[WARPS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int reach = min(__clz(closed << (WARP - 1 - lane)), lane);  // Back to the nearest end.
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const X earlier = __shfl_up_sync(ALL_LANES, open, distance);
      if (distance <= reach) open = op(earlier, open);
    }
    if (lane == WARP - 1) open_of_warp[warp] = open, closed_lanes()[warp] = closed;
    X carry = __shfl_up_sync(ALL_LANES, open, 1);
    if (lane == 0) carry = none;
    __syncthreads();
    u32 ended = closed & (1u << lane) - 1;
    NO_UNROLL for (int earlier = warp - 1; earlier >= 0 && !ended; earlier--) {
      carry = op(open_of_warp[earlier], carry), ended = closed_lanes()[earlier];
    }
    return carry;
  }

  // The next thread whose stretch holds an end, if there is one. Valid after `carry_in`.
  INLINE int next_closed() const {
    int warp = threadIdx.x / WARP;
    u32 later = closed & -2u << threadIdx.x % WARP;
    NO_UNROLL while (!later && warp < WARPS - 1) later = closed_lanes()[++warp];
    return later ? warp * WARP + __ffs(later) - 1 : threadIdx.x;
  }

  // Replaces each cell's number by the total of its piece. The whole block must call this.
  template <class X, class Op> INLINE void spread_totals(X (&x)[STRETCH], X none, Op op) const {
    __shared__ X first_totals[THREADS];
    u32 bits = fresh(ends);
    UNROLL for (int i = 1; i < STRETCH; i++) {
      if (!(bits & 1u << (i - 1))) x[i] = op(x[i - 1], x[i]);
    }
    bits = fresh(ends);
    UNROLL for (int i = STRETCH - 2; i >= 0; i--) {
      if (!(bits & 1u << i)) x[i] = x[i + 1];
    }
    // Stretches that share a piece take its total from the last of them, so all have the same bits.
    const X first = op(carry_in(ends >> (STRETCH - 1) ? none : x[STRETCH - 1], none, op), x[0]);
    first_totals[threadIdx.x] = first;
    const int next = next_closed();
    __syncthreads();
    const X last = first_totals[next];
    const u32 in_first = fresh(ends ^ ends - 1), in_last = fresh(ALL_LANES << (32 - __clz(ends)));
    UNROLL for (int i = 0; i < STRETCH; i++) {
      if (in_first & 1u << i) x[i] = first;
    }
    UNROLL for (int i = 0; i < STRETCH; i++) {
      if (in_last & 1u << i) x[i] = last;
    }
  }

  // Returns `bits` unchanged. Without it, ptxas keeps a predicate for each bit from one pass to the
  // next, and spills them. With it, one instruction sets seven predicates.
  INLINE static u32 fresh(u32 bits) { return __shfl_sync(ALL_LANES, bits, threadIdx.x); }
};
