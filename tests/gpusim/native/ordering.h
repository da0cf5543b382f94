// Finds races in shared memory when warps wait for each other in other ways than __syncthreads.
//
// An *agent* is anything whose work ends at a time of its own: a warp, a warp's wgmma groups, a
// thread's bulk stores, or the copies that report to one mbarrier. Each agent numbers its stretches
// of work, its *epochs*, from 1. Each warp has a vector clock of the epochs that it comes after.
// All work is done when it is issued, and two accesses race if the clocks do not order them.
// The lanes of a warp share a clock. SharedMemory finds the races among them.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "machine.h"

struct Epoch {
    uint32_t agent = 0, count = 0;
};

struct Clock {
    // Agent w is warp w, and agent kMostWarps + w is its wgmma groups. The rest are handed out.
    static constexpr uint32_t kMostWarps = 32, kMostAgents = 192;

    std::array<uint32_t, kMostAgents> seen{};
    std::array<uint32_t, kMostAgents> fenced{};  // seen, and then followed by fence.proxy.async

    bool covers(Epoch epoch) const { return epoch.count <= seen[epoch.agent]; }
    void cover(Epoch epoch) { seen[epoch.agent] = std::max(seen[epoch.agent], epoch.count); }
    void join(const Clock& other);
};

// What last wrote some bytes. wgmma and bulk copies see the first three only after a proxy fence.
enum class Writer : uint8_t { store, coherent_store, cp_async, bulk_load, mbarrier, none };

class Ordering {
public:
    static constexpr uint32_t kChunk = 16;  // No access crosses a multiple of so many bytes.
    static constexpr Epoch kNever{0, ~0u};  // for a cp.async that nothing has waited for

    Ordering(size_t warps, size_t shared_bytes);
    void begin_block();
    void end_block();

    // `work` names what the agent does, as in "a bulk store".
    uint32_t new_agent(const char* work, int lane);
    Clock& clock(int warp) { return clocks_[warp]; }
    Epoch now(int warp) const { return {uint32_t(warp), clocks_[warp].seen[warp]}; }

    // Whoever joins `into` then comes after all that the warp has done or seen.
    void release(int warp, Clock& into);
    void pass_block_barrier();
    void fence_proxy(int warp);

    void read(uint32_t address, int size, Access, int thread);
    void write(uint32_t address, int size, Writer, Epoch, bool changes, int thread);
    // A chunk that a wgmma or a bulk store reads.
    void read_async(uint32_t address, Epoch, bool must_be_written, int thread);
    // Gives a cp.async the epoch that it ends in, or an mbarrier's bytes back to other uses.
    void relabel(uint32_t address, int size, Writer, Epoch);

private:
    struct History {
        Epoch written;
        Writer writer = Writer::none;
        std::vector<Epoch> reads;  // since the write: each agent's latest

        void add_read(Epoch);
    };

    std::span<History> histories(uint32_t address, int size);
    void require_written_before(const History&, uint32_t address, const char* access,
                                int thread) const;
    std::string describe(uint32_t agent) const;

    std::vector<Clock> clocks_;
    std::vector<const char*> work_;  // of each agent that was handed out
    Clock begun_;                    // every epoch in which asynchronous work touched memory
    // A chunk is cut into equal parts, as small as any access to it since it was last overwritten.
    std::vector<std::vector<History>> chunks_;
};
