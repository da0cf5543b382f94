// What warps of different roles need: barriers for a part of the block, and trading registers.
#include "decoder.h"
#include "hopper.h"
#include "shared_memory.h"

namespace {

// bar.sync and bar.arrive with a count, which includes the threads that only arrive.
template <bool Waits>
void arrive(Warp& warp, const Instruction& instruction, Mask mask) {
    Hopper& hopper = *warp.hopper;
    uint32_t number = warp.uniform_value<uint32_t>(instruction.operand[0]);
    uint32_t threads = warp.uniform_value<uint32_t>(instruction.operand[1]);
    if (number >= std::size(hopper.named_barriers) || !threads || threads % kLanes)
        fail(0, "named barrier: there is no barrier %u of %u threads", number, threads);
    NamedBarrier& barrier = hopper.named_barriers[number];
    if (barrier.arrived && barrier.expected != threads)
        fail(0, "named barrier: others gave barrier %u a count of %u, not %u", number,
             barrier.expected, threads);
    barrier.expected = threads;
    barrier.arrived += kLanes;
    hopper.ordering.release(warp.index, barrier.clock);
    if (Waits) barrier.sleepers.emplace_back(Sleeper{&warp, mask}).sleep();
    if (barrier.arrived < threads) return;
    for (Sleeper sleeper : barrier.sleepers) {
        sleeper.wake();
        hopper.ordering.clock(sleeper.warp->index).join(barrier.clock);
        warp.shared->pass_warp_barrier(*sleeper.warp, sleeper.lanes);
    }
    barrier = {};
}

// setmaxnreg. A warp can take only what other warps of its block have given up.
template <bool Raises>
void set_registers(Warp& warp, const Instruction& instruction, Mask mask) {
    Hopper& hopper = *warp.hopper;
    uint32_t wanted = warp.value(instruction, 0, 0), &held = hopper.warps[warp.index].registers;
    if (!held) fail(0, "setmaxnreg: ptxas ignores it without __launch_bounds__(threads, blocks)");
    if (wanted % 8 || wanted < 24 || wanted > 256 || (Raises ? wanted < held : wanted > held))
        fail(0, "setmaxnreg: it cannot %s %u registers to %u", Raises ? "raise" : "lower", held,
             wanted);
    hopper.join_warpgroup(warp, instruction);
    RegisterPool& pool = hopper.pool;
    if (Raises) pool.requests.emplace_back(Sleeper{&warp, mask}, wanted - held).first.sleep();
    else pool.free += held - wanted;
    held = wanted;
    std::erase_if(pool.requests, [&](auto request) {
        auto [sleeper, more] = request;
        if (more > pool.free) return false;
        pool.free -= more;
        sleeper.wake();
        return true;
    });
}

}  // namespace

bool decode_warp_roles(Decoder& d) {
    if (d.name == "setmaxnreg") {
        d.take_all({"sync", "aligned", "u32"});
        d.use(d.take_one({"dec", "inc"}) ? set_registers<true> : set_registers<false>, 1);
    } else if ((d.name == "bar" || d.name == "barrier") && d.signature.size() == 2) {
        d.take("cta");
        d.take("aligned");
        d.use(d.take_one({"arrive", "sync"}) ? arrive<true> : arrive<false>, 2);
    } else {
        return false;
    }
    d.require_hopper();
    d.operation.flow = Flow::aligned;
    return true;
}
