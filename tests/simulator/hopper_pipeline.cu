// A small warp-specialised kernel, in which test_hopper_faults.py plants mistakes.
//
// One thread loads each step's operands into a ring of two stages. Two warpgroups take turns to
// multiply their 64 x 16 by the step's 16 x 8, and store the sums through shared memory.
struct Operands { uint4 a[2][128], b[16]; };

extern "C" __global__ __launch_bounds__(384, 1)
void probe(const Operands* operands, float4* out, int steps) {
  __shared__ Operands stages[2];
  __shared__ float4 results[2][128];
  __shared__ u64 full[2], empty[2];
  const int t = threadIdx.x % 128, group = int(threadIdx.x / 128) - 1;
  if (threadIdx.x < 2) init(full + t, 1), init(empty + t, 8);
  __syncthreads();

  if (group < 0) {
    lower_registers<24>();
    for (int step = 0; t == 0 && step < steps; step++) {
      const int stage = step % 2;
      wait(empty + stage, (step / 2 + 1) % 2);
      arrive_expecting(full + stage, sizeof(Operands));
      bulk_load(stages[stage].a, operands[step].a, sizeof operands->a, full + stage);
      bulk_load(stages[stage].b, operands[step].b, sizeof operands->b, full + stage);
    }
    return;
  }

  raise_registers<240>();
  if (group == 1) arrive_at(1, 256);
  for (int step = 0; step < steps; step++) {
    const int stage = step % 2;
    float d[4] = {};
    wait(full + stage, step / 2 % 2);
    sync_at(1 + group, 256);
    pin(d), fence_products();
    multiply(d, descriptor(stages[stage].a[group]), descriptor(stages[stage].b));
    commit_products();
    arrive_at(2 - group, 256);
    await_products<0>(), pin(d);
    if (t % 32 == 0) arrive(empty + stage);

    results[group][t] = {d[0], d[1], d[2], d[3]};
    fence_proxy();
    sync_at(3 + group, 128);
    if (t == 0) bulk_store(out + (2 * step + group) * 128, results[group], sizeof results[0]);
    if (t == 0) commit_stores(), await_stores();
    sync_at(5 + group, 128);
  }
}
