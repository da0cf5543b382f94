// Cutting an item's grid into boxes, and sharing those among its blocks.
//
// Only the device knows an item's sizes, so it chooses the shape of the boxes too. Boxes at the
// edges are not full, so an item may have more of them than blocks: each block takes every n-th.
//
// Macros: WARPS, WARP_ROWS.
#include "attention/neighborhood/boxes.cuh"

// The block's item, in shared memory. The first warp works on it, mostly with a lane for each axis.
struct Grid {
  i64 start;
  Axis axes[AXES];
  Point extents, slices;  // Of a whole box, and how many boxes lie along each axis.
  Point groups;           // The dilation group of the present box.
  int boxes, blocks, first_box;

  // Finds the item, and chooses its boxes. An empty one has none.
  INLINE void find(const AttentionParams &params, int heads) {
    const i64 number = blockIdx.x / heads;
    const BlockNumbers first_number{params.q_offsets};
    const i64 item = first_number.item_of(number, params.items);
    const int lane = threadIdx.x;
    Window window = {1, 1, 1, 0};
    int length = 1, pitch = 1;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      const int size = params.sizes[axis] ? __ldg(params.sizes[axis] + item) : 1;
      if (lane == axis) window = params.windows[axis], length = size;
      if (lane < axis) pitch *= size;
    }
    const i64 first_row = __ldg(params.q_offsets + item), first = first_number(item);
    if (lane == 0) {
      start = first_row, first_box = number - first, blocks = first_number(item + 1) - first;
      boxes = 0;
    }
    if (__ldg(params.q_offsets + item + 1) == first_row) return;
    if (lane < AXES) {
      const int count = min(window.dilation, length);
      axes[lane] = {AxisWindow::of(window), length, count, ceil_div(length, count), pitch};
    }
    __syncwarp();
    choose_extents();
  }

  // Sets all of `geometry` but what `survey` does.
  INLINE void cut(u32 box, Geometry &geometry) {
    if (threadIdx.x < AXES) cut_axis(threadIdx.x, box, geometry);
    __syncwarp();
    if (threadIdx.x < 2) {
      Box &own = threadIdx.x ? geometry.walked : geometry.held;
      (threadIdx.x ? geometry.columns : geometry.rows) = number(own);
    }
    if (const int axis = threadIdx.x; axis < AXES) {
      const Point &held = geometry.held.extents;
      const int step = (axis < 1 ? held.at[1] : 1) * (axis < 2 ? held.at[2] : 1);
      u64 comb = 1;
      for (int teeth = step; teeth < BLOCK_ROWS; teeth *= 2) comb |= comb << teeth;
      geometry.steps.at[axis] = step, geometry.combs[axis] = comb;
    }
    __syncwarp();
  }

 private:
  // Each lane tries a shape of box, and the cheapest for the whole item wins.
  INLINE void choose_extents() {
    // The 28 pairs of powers of two whose product is at most 64, folded into 4 x 8 lanes.
    const int lane = threadIdx.x, a = lane / 8, b = lane % 8, fold = a + b > 6 ? 7 : 0;
    Point shape, counts;
    shape.at[2] = axes[2].slice_within(min(1 << (a ^ fold), BLOCK_ROWS));
    shape.at[1] = axes[1].slice_within(min(1 << (b ^ fold), BLOCK_ROWS / u32(shape.at[2])));
    shape.at[0] = axes[0].slice_within(BLOCK_ROWS / u32(shape.at[1] * shape.at[2]));
    int count = 1;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      count *= counts.at[axis] = axes[axis].count_slices(shape.at[axis]);
    }
    // Positive floats compare as their bits do. The lane replaces the lowest bits, to break ties.
    const u32 bits = __float_as_uint(count * cost_of(shape));
    const u32 cost = bits / WARP * WARP + lane;
    u32 least = cost;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      least = min(least, shuffle_xor(least, distance));
    }
    if (cost == least) extents = shape, slices = counts, boxes = count;
  }

  // The cost of one box, counted in columns: those that the block loads, those that each warp
  // computes, and a charge for setting the box up and writing its results.
  INLINE float cost_of(Point shape) const {
    int loaded = 1, computed = 1, rows = 1;
    UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
      const int in_warp = min(shape.at[axis], ceil_div(WARP_ROWS, rows));
      computed += (axes[axis].reach_of(in_warp) - 1) * loaded;
      loaded *= axes[axis].reach_of(shape.at[axis]), rows *= shape.at[axis];
    }
    return loaded + float(computed) * WARPS + 4 * BLOCK_ROWS;
  }

  // Places both boxes along one axis.
  INLINE void cut_axis(int axis, u32 box, Geometry &geometry) {
    const Axis &along = axes[axis];
    const u32 faster = (axis < 1 ? slices.at[1] : 1) * (axis < 2 ? slices.at[2] : 1);
    const u32 slice = box / faster % slices.at[axis], group = slice % along.groups;
    const int members = along.members_of(group);
    const int first = slice / along.groups * extents.at[axis];
    const int count = min(extents.at[axis], members - first);
    groups.at[axis] = group;
    geometry.windows[axis] = along.window, geometry.members.at[axis] = members;
    const int begin = geometry.partners(axis, first, ROWS_ARE_KEYS).begin;
    const int end = geometry.partners(axis, first + count - 1, ROWS_ARE_KEYS).end;
    geometry.held.corner.at[axis] = first, geometry.held.extents.at[axis] = count;
    geometry.walked.corner.at[axis] = begin, geometry.walked.extents.at[axis] = end - begin;
  }

  // Sets the order of a box, and returns its volume.
  INLINE int number(Box &box) const {
    const Point size = box.extents;
    u32 origin = 0, steps[AXES];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      steps[axis] = axes[axis].groups * axes[axis].pitch;
      origin += groups.at[axis] * axes[axis].pitch + box.corner.at[axis] * steps[axis];
    }
    box.order = {Divisor::of(size.at[1] * size.at[2]), Divisor::of(size.at[2]), origin,
                 steps[0] - size.at[1] * steps[1], steps[1] - size.at[2] * steps[2], steps[2]};
    return size.at[0] * size.at[1] * size.at[2];
  }
};

// A part is a box. Rows are keys if TRANSPOSED, and they have `heads`. For each part, the block
// sets `geometry`, which is in shared memory, and one thread calls begin(part). All then work().
template <bool TRANSPOSED, bool, class Begin, class Work>
INLINE void for_each_part(const AttentionParams &params, int heads, Geometry &geometry, Begin begin,
                          Work work) {
  static_assert(TRANSPOSED == ROWS_ARE_KEYS);
  __shared__ Grid grid;
  if (threadIdx.x < WARP) grid.find(params, heads);
  __syncthreads();
  for (int box = grid.first_box; box < grid.boxes;) {
    if (threadIdx.x < WARP) grid.cut(box, geometry);
    if (threadIdx.x == 0) {
      begin(Part{{0, geometry.columns}, 0, int(blockIdx.x % heads), grid.start, grid.start});
    }
    __syncthreads();
    geometry.survey();
    work();
    box += grid.blocks;
    if (box < grid.boxes) __syncthreads();
  }
}
