// The layout in shared memory that bulk tensor copies write and wgmma reads (sm_90).
#include "common/async_copy.cuh"

constexpr int PANEL = 64;            // Halves in a row of 128 bytes, the width of the swizzle.
constexpr int TILE_ALIGNMENT = 1024;  // The swizzle repeats every 8 rows, and acts on addresses.

INLINE u32 aligned_dynamic_shared() {
  extern __shared__ __align__(TILE_ALIGNMENT) u8 tiles[];
  return shared_address(tiles);
}

// How wgmma finds a matrix in shared memory. It is K-major if the summed axis is the contiguous
// one, and MN-major otherwise.
template <bool MN_MAJOR> struct Descriptor {
  u32 low;  // The address, and the distance between panels, in units of 16 bytes.

  // The high word says that groups of 8 rows are 1,024 bytes apart, and swizzled over 128 bytes.
  INLINE u64 bits() const { return u64(1u << 30 | 1024 / 16) << 32 | low; }
};

// ROWS x COLUMNS halves, cut into panels of 64 columns that lie one after another. In a panel, the
// 16-byte chunk c of row r is at place c ^ r % 8 of its row.
template <int ROWS, int COLUMNS> struct SharedTile {
  static_assert(ROWS % 8 == 0 && COLUMNS % PANEL == 0);
  static constexpr int PANELS = COLUMNS / PANEL, PANEL_BYTES = 128 * ROWS;
  static constexpr int BYTES = PANELS * PANEL_BYTES;
  u32 address;

  // Of an array of tiles that starts with this one.
  INLINE SharedTile operator[](u32 index) const { return {address + index * BYTES}; }

  INLINE u32 chunk_address(u32 row, u32 chunk) const {
    return address + chunk / 8 * PANEL_BYTES + 128 * row + 16 * ((chunk ^ row) % 8);
  }
  template <class Half> INLINE Pack<Half, 8> read_chunk(u32 row, int panel, u32 chunk) const {
    const u32 from = chunk_address(row, chunk) + panel * PANEL_BYTES;
    uint4 x;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "r"(from));
    return bit_cast<Pack<Half, 8>>(x);
  }

  // An operand that is summed over the 16 columns from 16 * step on. It starts at row `first`, a
  // multiple of 8.
  INLINE Descriptor<false> over_columns(int step, u32 first = 0) const {
    return {units() + 8 * first + (step / 4 * PANEL_BYTES + step % 4 * 32) / 16 + (1 << 16)};
  }
  // One that is summed over the 16 rows from 16 * step on. It starts at column `first`, a multiple
  // of 64.
  INLINE Descriptor<true> over_rows(int step, u32 first = 0) const {
    return {units() + first / PANEL * (PANEL_BYTES / 16) + step * 128 + (PANEL_BYTES / 16 << 16)};
  }

 private:
  INLINE u32 units() const { return address % (1 << 18) / 16; }
};
