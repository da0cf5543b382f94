// Cross-entropy and its gradient. Each reads a row once, and an ignored row not at all.
// With EDGES, rows may start or end inside a vector.
// Macros: T, EDGES, TEAM, VECTOR, WIDE.
#include "layers/rowwise.cuh"

// A row's *body* is whole, aligned vectors. The few columns on either side of it go one by one.
struct Body {
  i64 start, size, classes;

  INLINE static Body of(const T *row, i64 classes) {
    if constexpr (!EDGES) return {0, classes, classes};
    constexpr u32 SECTOR = 32;
    const i64 start = min(i64(-u64(row) % SECTOR / sizeof(T)), classes);
    return {start, (classes - start) & -i64(VECTOR), classes};
  }
  template <class Visit> INLINE void for_each_edge_column(Visit visit) const {
    NO_UNROLL
    for (int i = team_member(); i < int(classes - size); i += TEAM) visit(i < start ? i : size + i);
  }
};

// The sum of exp(x - row_max) over what a thread has seen. `row_max` ignores a NaN, and `sum` keeps
// it. `row_max` starts finite, so that it can be subtracted from -inf.
struct OnlineSoftmax {
  R row_max = sizeof(R) == 8 ? -1.7976931348623157e308 : -3.4028234663852886e38, sum = 0;

  INLINE void raise_max(R to) { sum *= exponential(row_max - to), row_max = to; }
  INLINE void add(R x) { raise_max(fmax(row_max, x)), sum += exponential(x - row_max); }
  INLINE void add(const Held &held, Slice slice) {
    R highest = row_max;
    slice.for_each_vector([&](int i, i64) {
      UNROLL for (int v = 0; v < VECTOR; v++) highest = fmax(highest, held.at[i][v]);
    });
    raise_max(highest);
    R of_slice = 0;  // Summed apart, so that many small terms are not lost beside a large one.
    slice.for_each_vector([&](int i, i64) {
      R of_vector = exponential(held.at[i][0] - row_max);
      UNROLL for (int v = 1; v < VECTOR; v++) of_vector += exponential(held.at[i][v] - row_max);
      of_slice += of_vector;
    });
    sum += of_slice;
  }
  INLINE void all_reduce() {
    R highest = row_max;
    team_reduce([](R a, R b) { return fmax(a, b); }, -infinity<R>(), highest);
    raise_max(highest);
    team_sum(sum);
  }
};

// A team takes a row.
ROWWISE_KERNEL
cross_entropy(R *__restrict__ loss, R *__restrict__ moments, const T *__restrict__ logits,
              const i64 *__restrict__ targets, i64 rows, i64 classes, i64 ignore_index) {
  const i64 row = i64(blockIdx.x) * TEAMS + team_index();
  const i64 target = row < rows ? targets[row] : ignore_index;
  const bool ignored = target == ignore_index, leads = team_member() == 0 && row < rows;
  logits += row * classes;
  const bool possible = !ignored && u64(target) < u64(classes);
  const T chosen = leads && possible ? logits[target] : T{};

  const Body body = Body::of(logits, ignored ? 0 : classes);
  OnlineSoftmax seen;
  for_each_slice(body.size, [&](Slice slice) {
    seen.add(hold(logits + body.start, slice), slice);
  });
  body.for_each_edge_column([&](i64 column) { seen.add(widen(logits[column])); });
  seen.all_reduce();

  if (!leads) return;
  const R log_sum = log(seen.sum);
  moments[2 * row] = ignored ? 0 : seen.row_max, moments[2 * row + 1] = ignored ? 0 : log_sum;
  loss[row] = ignored ? 0 : possible ? seen.row_max - widen(chosen) + log_sum : not_a_number<R>();
}

// A team takes a slice of a row. `out` and `logits` have the same offset within a vector.
ROWWISE_KERNEL
cross_entropy_backward(T *__restrict__ out, const T *__restrict__ logits,
                       const i64 *__restrict__ targets, const R *__restrict__ moments,
                       const R *__restrict__ grad, i64 rows, i64 classes, int slices,
                       i64 ignore_index) {
  const i64 row = WIDE ? blockIdx.x / slices : i64(blockIdx.x) * TEAMS + team_index();
  if (row >= rows) return;
  out += row * classes, logits += row * classes;
  const Body body = Body::of(out, classes);
  const Slice slice = Slice::from(WIDE ? i64(blockIdx.x % slices) * SLICE : 0, body.size);

  // An ignored row is taken for zeros, with no gradient.
  const i64 target = targets[row];
  const bool ignored = target == ignore_index;
  const Held held = hold(logits + body.start, {slice.start, ignored ? 0 : slice.size});
  const R row_max = ignored ? 0 : moments[2 * row], log_sum = ignored ? 0 : moments[2 * row + 1];
  const R factor = ignored ? 0 : u64(target) < u64(classes) ? grad[row] : not_a_number<R>();
  auto gradient = [&](R x, bool is_target) {
    return factor * (exponential(x - row_max - log_sum) - (is_target ? 1 : 0));
  };

  slice.for_each_vector([&](int i, i64 at) {
    const i64 column = body.start + at;
    const u32 target_place = min(u64(target - column), u64(VECTOR));
    auto result = [&](int v) { return gradient(held.at[i][v], v == target_place); };
    Vector::of(result).write(out + column);
  });
  if (slice.start > 0) return;
  body.for_each_edge_column([&](i64 column) {
    out[column] = narrow<T>(gradient(ignored ? 0 : widen(logits[column]), column == target));
  });
}
