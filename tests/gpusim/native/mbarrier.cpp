// Barriers in shared memory. A phase ends when all its arrivals and all its bytes have come.
#include <utility>

#include "decoder.h"
#include "hopper.h"
#include "shared_memory.h"

namespace {

constexpr int kBytes = 8;
constexpr int64_t kLargestCount = (1 << 20) - 1;

uint32_t address_at(Warp& warp, const Instruction& instruction, int position, int lane) {
    return warp.value(instruction, position, lane) + instruction.offset[0];
}

void pass(Sleeper waiter, MBarrier& barrier) {
    Warp& warp = *waiter.warp;
    Ordering& ordering = warp.hopper->ordering;
    ordering.clock(warp.index).join(barrier.completed);
    barrier.waits.push_back(ordering.now(warp.index));
    // What was released may be the work of other lanes of this warp.
    if (!std::has_single_bit(waiter.lanes)) warp.shared->pass_warp_barrier(warp, waiter.lanes);
}

void end_phase_if_due(MBarrier& barrier, int lane) {
    if (barrier.pending < 0) fail(lane, "mbarrier: more arrivals than it expects");
    if (barrier.pending > kLargestCount || std::abs(barrier.bytes) > kLargestCount)
        fail(lane, "mbarrier: a count does not fit in 20 bits");
    if (barrier.pending || barrier.bytes) return;
    // A wait sees only the phase's parity, so it would hang if it came after this phase too.
    for (Epoch wait : barrier.waits)
        if (!barrier.arriving.covers(wait))
            fail(lane, "mbarrier: warp %u could miss a phase, as the next does not wait for it",
                 wait.agent);
    barrier.waits.clear();
    barrier.arriving.cover(barrier.epoch());
    barrier.completed = barrier.arriving;
    barrier.pending = barrier.expected;
    ++barrier.phase;
    for (Sleeper sleeper : std::exchange(barrier.sleepers, {})) {
        sleeper.wake();
        pass(sleeper, barrier);
    }
}

// An arrival that nothing holds back could come before the last phase ends, and count for that one.
void release_into_phase(Warp& warp, MBarrier& barrier, int lane) {
    Ordering& ordering = warp.hopper->ordering;
    if (barrier.phase && !ordering.clock(warp.index).covers(barrier.previous_epoch()))
        fail(lane, "mbarrier: this arrival could count for phase %u, as it has no wait for its end",
             barrier.phase - 1);
    ordering.release(warp.index, barrier.arriving);
}

void initialise(Warp& warp, const Instruction& instruction, Mask mask) {
    Ordering& ordering = warp.hopper->ordering;
    for (int lane : Lanes{mask}) {
        uint32_t address = address_at(warp, instruction, 0, lane);
        uint32_t count = warp.value(instruction, 1, lane);
        if (address % kBytes) fail(lane, "misaligned access: an mbarrier at %u", address);
        if (count < 1 || count > kLargestCount) fail(lane, "mbarrier: a count of %u", count);
        const uint8_t opaque[kBytes] = {};
        warp.shared->write(address, kBytes, opaque, Access::plain, warp.index * kLanes + lane);
        ordering.relabel(address, kBytes, Writer::mbarrier, ordering.now(warp.index));
        MBarrier& barrier = warp.hopper->mbarriers[address];
        barrier = {
            .agent = barrier.agent ? barrier.agent : ordering.new_agent("a bulk load", lane),
            .phases_before_init = barrier.phases_before_init + barrier.phase,
            .is_live = true,
            .initialised = ordering.now(warp.index),
            .expected = count,
            .pending = count,
        };
    }
}

void invalidate(Warp& warp, const Instruction& instruction, Mask mask) {
    Ordering& ordering = warp.hopper->ordering;
    for (int lane : Lanes{mask}) {
        uint32_t address = address_at(warp, instruction, 0, lane);
        mbarrier_at(warp, address, lane).is_live = false;
        ordering.relabel(address, kBytes, Writer::store, ordering.now(warp.index));
    }
}

// Its result is a token for the phase that it arrives in.
template <bool ExpectsBytes>
void arrive(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        MBarrier& barrier = mbarrier_at(warp, address_at(warp, instruction, 1, lane), lane);
        bool has_amount = instruction.operation.operands == 3;
        uint32_t amount = has_amount ? warp.value(instruction, 2, lane) : 1;
        release_into_phase(warp, barrier, lane);
        U64::put(warp.operand(instruction, 0), lane, barrier.phase);
        if (ExpectsBytes) barrier.bytes += amount;
        barrier.pending -= ExpectsBytes ? 1 : amount;
        end_phase_if_due(barrier, lane);
    }
}

void expect_bytes(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        MBarrier& barrier = mbarrier_at(warp, address_at(warp, instruction, 0, lane), lane);
        barrier.bytes += warp.value(instruction, 1, lane);
        end_phase_if_due(barrier, lane);
    }
}

// cp.async.mbarrier.arrive. Without .noinc it holds the phase open, but is none of its arrivals.
template <bool Counts>
void arrive_after_copies(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        MBarrier& barrier = mbarrier_at(warp, address_at(warp, instruction, 0, lane), lane);
        warp.shared->hand_over_copies(warp.index * kLanes + lane, barrier.epoch());
        release_into_phase(warp, barrier, lane);
        barrier.pending -= Counts;
        end_phase_if_due(barrier, lane);
    }
}

// try_wait never times out here, so a hang shows at once. test_wait only looks.
template <bool Sleeps>
void wait_for_phase(Warp& warp, const Instruction& instruction, Mask mask) {
    for (Mask rest = mask; rest;) {
        int first = *Lanes{rest};
        uint32_t address = address_at(warp, instruction, 1, first);
        uint32_t parity = warp.value(instruction, 2, first) % 2;
        Sleeper alike{&warp, 0};
        for (int lane : Lanes{rest})
            if (address_at(warp, instruction, 1, lane) == address &&
                warp.value(instruction, 2, lane) % 2 == parity)
                alike.lanes |= Mask{1} << lane;
        rest &= ~alike.lanes;
        MBarrier& barrier = mbarrier_at(warp, address, first);
        bool has_ended = barrier.phase % 2 != parity;
        fill(*warp.operand(instruction, 0), has_ended || Sleeps, alike.lanes);
        if (has_ended) {
            pass(alike, barrier);
        } else if (Sleeps) {
            alike.sleep();
            barrier.sleepers.push_back(alike);
        }
    }
}

}  // namespace

MBarrier& mbarrier_at(Warp& warp, uint32_t address, int lane) {
    auto found = warp.hopper->mbarriers.find(address);
    if (found == warp.hopper->mbarriers.end() || !found->second.is_live)
        fail(lane, "no mbarrier at %u, or a race with an init that has yet to run", address);
    if (!warp.hopper->ordering.clock(warp.index).covers(found->second.initialised))
        fail(lane, "shared race at %u: no barrier since mbarrier.init", address);
    return found->second;
}

void complete_bytes(Warp& warp, MBarrier& barrier, uint32_t bytes, int lane) {
    warp.hopper->ordering.release(warp.index, barrier.arriving);
    barrier.bytes -= bytes;
    end_phase_if_due(barrier, lane);
}

bool decode_mbarrier(Decoder& d) {
    if (d.name != "mbarrier" && !(d.name == "cp" && d.take("mbarrier"))) return false;
    d.require_hopper();
    d.take_one({"shared", "shared::cta"});
    d.take_all({"b64"});
    d.take("cta");
    if (d.name == "cp") {
        d.take_all({"async", "arrive"});
        d.use(d.take("noinc") ? arrive_after_copies<true> : arrive_after_copies<false>, 1);
    } else if (d.take("init")) {
        d.use(initialise, 2);
    } else if (d.take("inval")) {
        d.use(invalidate, 1);
    } else if (d.take("arrive")) {
        d.take("release");
        if (d.take("expect_tx")) d.use(arrive<true>, 3);
        else d.use(arrive<false>, d.signature.size() == 3 ? 3 : 2);
    } else if (d.take("expect_tx")) {
        d.take("relaxed");
        d.use(expect_bytes, 2);
    } else {
        d.take("acquire");
        d.take("parity");  // Otherwise the operand is a token, whose lowest bit is the same.
        d.operation.flow = Flow::may_sleep;
        if (d.take_one({"try_wait", "test_wait"})) d.use(wait_for_phase<false>, 3);
        else d.use(wait_for_phase<true>, d.signature.size() == 4 ? 4 : 3);  // with a time limit
    }
    return true;
}
