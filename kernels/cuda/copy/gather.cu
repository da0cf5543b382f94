// Takes rows of a table. An index that is out of range gives zeros.
// Macros: THREADS, MIN_BLOCKS, Index.
#include "copy/fill_dense.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
gather(Unit *out, const Unit *table, const Index *index, i64 units, i64 row_units, i64 table_rows) {
  const auto lookup = block_lookup(row_units);
  fill_dense(out, units, [&](int unit) {
    const int at = lookup.row_of(unit);
    i64 row = __ldg(index + lookup.first_row + at);
    if (row < 0) row += table_rows;
    if (u64(row) >= u64(table_rows)) return Unit{};
    return __ldg(table + row * row_units + (unit - lookup.start_of(at)));
  });
}
