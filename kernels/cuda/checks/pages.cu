// Checks a page table and its lengths, and copies them into the form that attention reads.
//
// It runs before each attention over them, so a CUDA graph checks them at every replay. T is the
// type of the table, and LENGTH that of the lengths. Strides are in elements.
//
// Macros: T, LENGTH, THREADS.
#include "checks/require.cuh"

template <typename Number>
INLINE void write_or_compare(Number &out, i64 number, bool compare) {
  if (compare) require(out == number, "paged k and v must have the same table and lengths");
  else out = Number(number);
}

// An item has a thread for each entry of its row of `out_table`, and one more for its length.
extern "C" __global__ void __launch_bounds__(THREADS)
check_pages(i64 *__restrict__ out_lengths, int *__restrict__ out_table,
            const LENGTH *__restrict__ lengths, const T *__restrict__ table, i64 length_stride,
            i64 item_stride, i64 entry_stride, i64 items, i64 width, i64 pages, i64 page_size,
            i64 longest, i64 parts, i64 page_step, i64 part_step, int compare) {
  const i64 item = thread_index() / (width + 1), place = thread_index() % (width + 1);
  if (item >= items) return;
  const i64 length = lengths[item * length_stride];
  if (place == width) {
    require(length >= 0 && length <= longest,
            "a length is negative, or more than its row of the page table holds");
    write_or_compare(out_lengths[item], length, compare);
    return;
  }
  const i64 entry = place / parts;
  if (entry * page_size >= length) return;  // Most of a wide table, and attention reads none of it.
  const i64 page = table[item * item_stride + entry * entry_stride];
  require(page >= 0 && page < pages, "the page table names a page that is out of range");
  const i64 number = page * page_step + place % parts * part_step;
  write_or_compare(out_table[item * width + place], number, compare);
}
