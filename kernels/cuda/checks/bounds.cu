// Checks inside a compiled graph, where the host can neither see values nor wait for them.
//
// A failed assertion ends the stream's work. Each kernel copies what it checks to `out`, and later
// kernels read that copy, so they run after the check. MESSAGE reports a number out of range.
//
// Macros: T, THREADS, MESSAGE.
#include "checks/require.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
check_range(T *__restrict__ out, const T *__restrict__ numbers, i64 size, i64 least, i64 stop,
            i64 ignored) {
  const i64 i = thread_index();
  if (i >= size) return;
  const T number = numbers[i];
  require((number >= least && number < stop) || number == ignored, MESSAGE);
  out[i] = number;
}

// `twin` is null, or other offsets that these must equal.
extern "C" __global__ void __launch_bounds__(THREADS)
check_offsets(i64 *__restrict__ out, const i64 *__restrict__ offsets, const i64 *__restrict__ twin,
              i64 items, i64 rows, i64 longest) {
  const i64 i = thread_index();
  if (i > items) return;
  const i64 start = offsets[i], stop = i < items ? offsets[i + 1] : rows;
  const bool ends_fit = (i > 0 || start == 0) && (i < items || start == rows);
  require(ends_fit && start <= stop, "offsets must rise from 0 to the number of rows");
  require(stop - start <= longest, "an item is longer than the padded width, or a kernel's limit");
  require(!twin || twin[i] == start, "two ragged axes that must match have different lengths");
  out[i] = start;
}
