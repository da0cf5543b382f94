// What both steps of a sort share: merging, and writing a sorted run.
//
// Neither step moves keys within shared memory. Each sorts their 16-bit row numbers, the *sources*,
// and gathers through those as it writes. A thread takes GRAIN rows. That is odd, so that threads
// start in different banks.
//
// With INDICES the result is each key's *place* in its item, as in argsort, and Place is a type
// that holds any.
//
// Macros: THREADS, GRAIN, INDICES, OVERHANG, Place, SPAN.
#include "sort/ordering.cuh"

constexpr int TILE = THREADS * GRAIN;
static_assert(TILE == SPAN + OVERHANG && GRAIN % 2 == 1);

typedef Choose<INDICES, i64, Key> Out;

// Two sorted runs that lie back to back, and meet at `middle`.
struct Runs {
  int begin, middle, end;

  // The sources of the GRAIN rows from `first` once the runs are merged; junk past their end.
  // Row r now holds source(r). Of equal orders, those of the left run come first.
  template <class Source>
  INLINE void merge(const Key *orders, Source source, int first, int (&merged)[GRAIN]) const {
    // The merge-path search: the rows before `first` use up the runs to `left` and to `right`.
    const int sum = first + middle;
    int left = max(begin, sum - end);
    for (int high = min(first, middle); left < high;) {
      const int probe = (left + high) >> 1;
      const bool taken = orders[source(probe)] <= orders[source(sum - 1 - probe)];
      taken ? left = probe + 1 : high = probe;
    }
    int right = sum - left;
    int left_source = source(min(left, end - 1)), right_source = source(min(right, end - 1));
    Key left_order = orders[left_source], right_order = orders[right_source];
    UNROLL for (int &result : merged) {
      const bool from_right = right < end & (left >= middle | right_order < left_order);
      result = from_right ? right_source : left_source;
      // Selections, since a warp would take both sides of a branch.
      const int row = (from_right ? right : left) + 1, next = source(min(row, end - 1));
      const Key order = orders[next];
      left = from_right ? left : row, right = from_right ? row : right;
      left_source = from_right ? left_source : next;
      right_source = from_right ? next : right_source;
      left_order = from_right ? left_order : order;
      right_order = from_right ? order : right_order;
    }
  }
};

// The block calls move(row, Pack) on all of rows [begin, end) of `array` in the widest units.
template <class X, class Move>
INLINE void for_each_access(const X *array, int begin, int end, Move move) {
  constexpr int UNIT = 16 / sizeof(X), SECTOR = 2 * UNIT;
  // Counting from the start of a sector makes each warp touch whole sectors.
  const int origin = begin - int(reinterpret_cast<u64>(array + begin) / sizeof(X) % SECTOR);
  const int body = min(begin + ((origin - begin) & (UNIT - 1)), end);
  const int rest = body + ((end - body) & -UNIT);
  NO_UNROLL for (int row = origin + threadIdx.x * UNIT; row < rest; row += THREADS * UNIT) {
    if (row >= body) move(row, Pack<X, UNIT>());
  }
  const int edge = begin + threadIdx.x + (begin + threadIdx.x < body ? 0 : rest - body);
  if (edge < end) move(edge, Pack<X, 1>());
}

template <class X, class Value> INLINE void write_rows(X *to, int begin, int end, Value value) {
  for_each_access(to, begin, end, [&](int row, auto pack) {
    UNROLL for (int i = 0; i < sizeof(pack) / sizeof(X); i++) pack.at[i] = value(row + i);
    store(to + row, pack);
  });
}

// Where the sorted runs of split items wait between passes. Passes take turns between two buffers,
// such that the last writes the result. With INDICES they hold orders and places within the item.
// Otherwise they hold the keys, and the result is one of the two.
struct Buffers {
  Out *out;
  u8 *spare;
  i64 rows;

  INLINE Place *places(int passes_left) const {
    return reinterpret_cast<Place *>(spare) + passes_left % 2 * rows;
  }

  INLINE Key *keys(int passes_left) const {
    if constexpr (INDICES) {
      return reinterpret_cast<Key *>(places(0) + 2 * rows) + passes_left % 2 * rows;
    } else {
      return reinterpret_cast<Key *>(passes_left % 2 ? spare : reinterpret_cast<u8 *>(out));
    }
  }

  // Writes rows [begin, end), counted from `origin`.
  template <class KeyOf, class PlaceOf>
  INLINE void write(int passes_left, i64 origin, int begin, int end, KeyOf key,
                    PlaceOf place) const {
    if constexpr (INDICES) {
      if (passes_left == 0) return write_rows(out + origin, begin, end, place);
      write_rows(places(passes_left) + origin, begin, end, place);
    }
    write_rows(keys(passes_left) + origin, begin, end, key);
  }
};
