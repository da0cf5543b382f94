// Moves tiles between global and shared memory. A block is WARPS_M x WARPS_N warps.
//
// Tiles keep the orientation that they have in global memory, and all their sizes are powers of
// two. What lies outside a matrix is never read, and becomes zeros.
//
// Macros: T, TILE_K, WARPS_M, WARPS_N.
#include "matmul/matrices.cuh"
#include "common/mma.cuh"

constexpr int THREADS = WARPS_M * WARPS_N * WARP;
constexpr int PER_CHUNK = 16 / sizeof(T);
constexpr int smaller(int a, int b) { return a < b ? a : b; }

// What a line is made of: aligned 16-byte chunks, contiguous elements, or elements at any stride.
enum Access { CHUNKS, CONTIGUOUS, STRIDED };

// The bits of an element. The load itself widens a half to 32 bits. A separate instruction would
// wait for the data, and hold up the loads after it.
typedef Choose<sizeof(T) == 8, u64, u32> Word;
INLINE Word load_or_zero(const T *from, bool load) {
  if constexpr (sizeof(T) == 2) {
    u32 bits = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u16 %0, [%1]; }"
                 : "+r"(bits) : "l"(from), "r"(u32(load)));
    return bits;
  } else {
    return load ? __ldg(reinterpret_cast<const Word *>(from)) : 0;
  }
}

// How the block's threads share LINES lines of LENGTH elements, in accesses of UNIT elements.
template <int LINES, int LENGTH, Access ACCESS> struct ThreadMap {
  static constexpr int UNIT = ACCESS == CHUNKS ? PER_CHUNK : 1;
  static constexpr int ACROSS = smaller(LENGTH / UNIT, WARP), DOWN = THREADS / ACROSS;
  static constexpr int PER_LINE = LENGTH / UNIT / ACROSS;
  static constexpr int TURNS = (LINES + DOWN - 1) / DOWN * PER_LINE;

  // This thread's first access, and how far from it each of its turns lies.
  INLINE static int line() { return threadIdx.x / ACROSS; }
  INLINE static int place() { return threadIdx.x % ACROSS * UNIT; }
  INLINE static int lines_on(int turn) { return turn / PER_LINE * DOWN; }
  INLINE static int places_on(int turn) { return turn % PER_LINE * ACROSS * UNIT; }
  INLINE static bool takes_part() { return DOWN <= LINES || line() < LINES; }

  INLINE static i64 own_offset(i64 line_stride, i64 step) {
    return line() * line_stride + place() * (ACCESS == STRIDED ? step : 1);
  }

  // Calls visit(turn, address, is_inside), for a tile that has only `lines` lines of `length`.
  template <class X, class Visit>
  INLINE static void for_each_access(X *address, i64 line_stride, i64 step, int lines, int length,
                                     Visit visit) {
    lines -= line(), length -= place();
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
      visit(turn, address + places_on(turn) * (ACCESS == STRIDED ? step : 1),
            lines_on(turn) < lines && places_on(turn) < length);
      // Without `opaque` the compiler hoists every address out of the loop, into registers.
      if ((turn + 1) % PER_LINE == 0) address = opaque(address + DOWN * line_stride);
    }
  }
};

// One stage of an operand: TILE_K along k, by WIDTH. Its lines run ALONG_K or across it.
template <int TILE_WIDTH, bool LINES_ALONG_K, Access ACCESS> struct Panel {
  static constexpr int WIDTH = TILE_WIDTH;
  static constexpr bool ALONG_K = LINES_ALONG_K;
  static constexpr int LINES = ALONG_K ? WIDTH : TILE_K, LENGTH = ALONG_K ? TILE_K : WIDTH;
  typedef SharedRows<T, LENGTH> Rows;
  typedef ThreadMap<LINES, LENGTH, ACCESS> Map;
  static constexpr int BYTES = LINES * Rows::ROW_BYTES, UNIT_BYTES = Map::UNIT * sizeof(T);

  // Elements that cp.async cannot move wait in registers, while the block multiplies others.
  static constexpr bool IS_HELD = ACCESS != CHUNKS && (sizeof(T) < 4 || !SM80_OR_LATER);
  typedef Word Held[IS_HELD ? Map::TURNS : 1];

  INLINE static u32 offset(u32 line, u32 place) {
    return Rows::offset(line, place / PER_CHUNK) + place % PER_CHUNK * sizeof(T);
  }
  // The element `lines` and `places` further on than that at offset `own`. Adding them must cause
  // no carry. Only the bits within a cache line are swizzled, so the others fold into a constant.
  INLINE static T *at(u8 *panel, u32 own, int lines, int places) {
    const u32 on = offset(lines, places), low = on % CACHE_LINE;
    return reinterpret_cast<T *>(panel + (own ^ low) + (on - low));
  }
  INLINE static T *target(u8 *panel, int turn) {
    return at(panel, offset(Map::line(), Map::place()), Map::lines_on(turn),
              Map::places_on(turn));
  }

  const T *const array, *next;
  const i64 line_stride, step;
  const int width;

  INLINE Panel(const T *array, Corner corner, i64 step, int width)
      : array(array), next(array + corner.offset + Map::own_offset(corner.line_stride, step)),
        line_stride(corner.line_stride), step(step), width(width) {}

  // Starts loading the next `depth` of k, at most TILE_K. `finish_loading` must follow.
  INLINE void start_loading(u8 *panel, int depth, Held &held) {
    auto fetch = [&](int turn, const T *from, bool is_inside) {
      if constexpr (IS_HELD) {
        held[turn] = load_or_zero(from, is_inside);
      } else {
        start_copy_or_zero<UNIT_BYTES>(target(panel, turn), is_inside ? from : array, is_inside);
      }
    };
    if (Map::takes_part()) {
      if (width == WIDTH && depth == TILE_K) {
        Map::for_each_access(next, line_stride, step, LINES, LENGTH,
                             [&](int turn, const T *from, bool) { fetch(turn, from, true); });
      } else {
        Map::for_each_access(next, line_stride, step, ALONG_K ? width : depth,
                             ALONG_K ? depth : width, fetch);
      }
    }
    next += TILE_K * (!ALONG_K ? line_stride : ACCESS == STRIDED ? step : 1);
  }

  INLINE static void finish_loading(u8 *panel, const Held &held) {
    if constexpr (IS_HELD) {
      if (!Map::takes_part()) return;
      UNROLL for (int turn = 0; turn < Map::TURNS; turn++) {
        *reinterpret_cast<Bytes<sizeof(T)> *>(target(panel, turn)) = held[turn];
      }
    }
  }
};
