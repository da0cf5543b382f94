// Where the rows of the next tiles of keys lie. A decoding block reads the page table for a tile
// one step before it starts to load that tile, so that no copy waits for a page number. Thread i
// looks up row i, and tells the others through one of SLOTS lists in shared memory.
//
// Macros: T, PAGED, DECODE, TILE.
#include "attention/task.cuh"

template <int SLOTS> struct PageLookahead {
#if DECODE && PAGED
  static_assert(TILE <= THREADS);
  int page, row_in_page;

  struct Source {
    static constexpr bool IS_EVEN = false;
    const T *pool;
    i64 stride;
    const i64 *places;
    int first;
    INLINE const T *at(int row) const { return pool + places[row - first] * stride; }
  };
  INLINE static i64 *places(int slot) {
    __shared__ i64 lists[SLOTS][TILE];
    return lists[slot];
  }

  INLINE void look_up(const PagedRows &keys, int first) {
    if (threadIdx.x >= TILE) return;
    const int key = min(first + int(threadIdx.x), keys.last), entry = keys.by_page.divide(key);
    page = __ldg(keys.pages + entry), row_in_page = key - entry * keys.page_size;
  }
  // A barrier must come between this and `source`.
  INLINE void publish(const PagedRows &keys, int slot) const {
    if (threadIdx.x < TILE) places(slot)[threadIdx.x] = i64(page) * keys.page_size + row_in_page;
  }
  INLINE static Source source(const PagedRows &rows, int slot, int first) {
    return {rows.pool.at(0), rows.pool.stride, places(slot), first};
  }
#else
  INLINE void look_up(const KeySource &, int) {}
  INLINE void publish(const KeySource &, int) const {}
  INLINE static const KeySource &source(const KeySource &rows, int, int) { return rows; }
#endif
};
