// MaxSim's scores, or if MATCHING its matches. A block is one warp, and takes a *run* of one
// query's pairs. Lane c keeps the document and the score of the run's pair c.
// Macros: T, MATCHING.
#include "maxsim/match.cuh"
#include "maxsim/tile.cuh"
#include "common/search.cuh"

// One query row's best product. Unless MATCHING, `match` is never read, and so costs nothing.
struct Best {
  R product = -infinity<R>();
  Match match = {0x7fffffff, 0};

  INLINE void combine(Best other) {
    if (beats(other.product, product)) {
      *this = other;
    } else if (is_tie(other.product, product)) {
      match = {min(match.first, other.match.first), match.ties + other.match.ties};
    }
  }
};

// Four lanes share four query rows. After reducing them, each lane keeps the best of one.
INLINE int own_row(int lane) { return lane % 4 * 8 + lane / 4; }
INLINE Best own_best(const QueryBlock<T> &block, const T *document, int length) {
  Best best[Products::ROWS], own;
  block.multiply(document, length, [&](int m, int row, R x) { best[m].combine({x, {row, 1}}); });
  UNROLL for (int m = 0; m < Products::ROWS; m++) {
    UNROLL for (int distance = 1; distance < 4; distance *= 2) {
      Best other = {shuffle_xor(best[m].product, distance)};
      if (MATCHING) other.match = shuffle_xor(best[m].match, distance);
      best[m].combine(other);
    }
    // By value: a choice among addresses would put `best` in local memory.
    const Best row = best[m], before = own;
    const bool is_own = threadIdx.x % 4 == m;
    own.product = is_own ? row.product : before.product;
    own.match.first = is_own ? row.match.first : before.match.first;
    own.match.ties = is_own ? row.match.ties : before.match.ties;
  }
  return own;
}

// Tensor cores round differently from `dot`, with which the rules find ties. So count as they do.
INLINE Match recount_ties(Match own, const QueryBlock<T> &block, const T *document, int length) {
  for_each_lane(own.ties > 1 && own_row(threadIdx.x) < block.query_rows, [&](int lane) {
    int ties = 0;
    for_each_tie({shuffle(own.first, lane), length}, block.query + own_row(lane) * block.features,
                 document, length, block.features, [&](const T *) { ties++; });
    if (threadIdx.x == lane) own.ties = ties;
  });
  return own;
}

// If all queries have equally many pairs (`even`), neighbouring blocks take the same run of each
// and share documents in the L2 cache. Otherwise query q's runs start at pair_offsets[q] / run + q.
extern "C" __global__ void __launch_bounds__(WARP, 1)
maxsim(const T *__restrict__ queries, const T *__restrict__ documents,
       const i64 *__restrict__ query_offsets, const i64 *__restrict__ document_offsets,
       const i64 *__restrict__ pair_offsets, const i64 *__restrict__ candidates,
       R *__restrict__ out, Match *__restrict__ found, const i64 *__restrict__ match_offsets,
       i64 query_count, i64 document_count, i64 features, int run_bits, int even) {
  __shared__ __align__(CACHE_LINE) u8 shared[SHARED_BYTES];
  auto first_block = [&](i64 query) { return (pair_offsets[query] >> run_bits) + query; };
  const i64 query = even ? blockIdx.x % u32(query_count)
                         : last_item_up_to<WARP>(blockIdx.x, query_count - 1, first_block);
  const i64 run = even ? blockIdx.x / u32(query_count) : blockIdx.x - first_block(query);
  const i64 first_pair = pair_offsets[query] + (run << run_bits);
  const int pairs = min(pair_offsets[query + 1] - first_pair, i64(1) << run_bits);
  if (pairs <= 0) return;

  const int lane = threadIdx.x;
  i64 own_start = 0;
  int own_length = 0;
  if (lane < pairs) {
    const i64 document = candidates ? candidates[first_pair + lane] : (run << run_bits) + lane;
    if (u64(document) < document_count) {
      own_start = document_offsets[document];
      own_length = document_offsets[document + 1] - own_start;
    }
  }

  R score = 0;
  QueryBlock<T> block = {shared, features};
  const i64 query_start = query_offsets[query], rows = query_offsets[query + 1] - query_start;
  for (i64 row = 0; row < rows; row += QUERY_ROWS) {
    block.take(queries + (query_start + row) * features, min(rows - row, i64(QUERY_ROWS)));
    const bool has_row = own_row(lane) < block.query_rows;
    NO_UNROLL for (int c = 0; c < pairs; c++) {
      const T *document = documents + shuffle(own_start, c) * features;
      const int length = shuffle(own_length, c);
      const Best best = own_best(block, document, length);
      if constexpr (MATCHING) {
        const Match match = recount_ties(best.match, block, document, length);
        if (has_row) found[match_offsets[first_pair + c] + row + own_row(lane)] = match;
      } else {
        const R sum = warp_sum(has_row ? best.product : 0);
        if (lane == c) score += sum;
      }
    }
  }
  if (!MATCHING && lane < pairs) out[first_pair + lane] = own_length ? score : -infinity<R>();
}
