#include "ordering.h"

#include <algorithm>

static constexpr uint32_t kFixedAgents = 2 * Clock::kMostWarps;

void Clock::join(const Clock& other) {
    for (uint32_t agent = 0; agent < kMostAgents; ++agent) {
        seen[agent] = std::max(seen[agent], other.seen[agent]);
        fenced[agent] = std::max(fenced[agent], other.fenced[agent]);
    }
}

Ordering::Ordering(size_t warps, size_t shared_bytes)
    : clocks_(warps), chunks_((shared_bytes + kChunk - 1) / kChunk) {}

void Ordering::begin_block() {
    for (uint32_t warp = 0; warp < clocks_.size(); ++warp) {
        clocks_[warp] = {};
        clocks_[warp].cover({warp, 1});
    }
    work_.clear();
    begun_ = {};
    for (auto& parts : chunks_) parts.clear();
}

// The next block gets this one's shared memory, so nothing may still be using it.
void Ordering::end_block() {
    pass_block_barrier();
    for (uint32_t agent = Clock::kMostWarps; agent < Clock::kMostAgents; ++agent)
        if (!clocks_[0].covers({agent, begun_.seen[agent]}))
            fail(0, "the block ends with no wait for %s", describe(agent).c_str());
}

uint32_t Ordering::new_agent(const char* work, int lane) {
    if (kFixedAgents + work_.size() == Clock::kMostAgents)
        fail(lane, "over %zu mbarriers and storing threads are not simulated", work_.size());
    work_.push_back(work);
    return kFixedAgents + work_.size() - 1;
}

std::string Ordering::describe(uint32_t agent) const {
    if (agent >= kFixedAgents) return work_[agent - kFixedAgents];
    return (agent < Clock::kMostWarps ? "an access by warp " : "a wgmma of warp ") +
           std::to_string(agent % Clock::kMostWarps);
}

void Ordering::release(int warp, Clock& into) {
    into.join(clocks_[warp]);
    ++clocks_[warp].seen[warp];
}

void Ordering::pass_block_barrier() {
    Clock all;
    for (size_t warp = 0; warp < clocks_.size(); ++warp) release(warp, all);
    for (Clock& clock : clocks_) clock.join(all);
}

// The fence may be the writer's, before it releases, or the reader's, after it has waited.
void Ordering::fence_proxy(int warp) {
    Clock& clock = clocks_[warp];
    clock.fenced = clock.seen;
    ++clock.seen[warp];
}

inline void Ordering::History::add_read(Epoch epoch) {
    auto same = std::ranges::find(reads, epoch.agent, &Epoch::agent);
    if (same == reads.end()) reads.push_back(epoch);
    else *same = epoch;
}

inline std::span<Ordering::History> Ordering::histories(uint32_t address, int size) {
    std::vector<History>& parts = chunks_[address / kChunk];
    if (size_t needed = kChunk >> std::countr_zero(unsigned(size)); parts.size() < needed) {
        size_t before = parts.size();
        parts.resize(needed);
        for (size_t part = needed - 1; before && part; --part)
            parts[part] = parts[part * before / needed];
    }
    return {&parts[address % kChunk * parts.size() / kChunk], size * parts.size() / kChunk};
}

inline void Ordering::require_written_before(const History& history, uint32_t address,
                                             const char* access, int thread) const {
    if (history.writer == Writer::mbarrier)
        fail(thread % kLanes, "shared race at %u: %s of a live mbarrier", address, access);
    if (!clocks_[thread / kLanes].covers(history.written)) [[unlikely]]
        fail(thread % kLanes, "shared race at %u: %s with no wait for %s", address, access,
             history.writer == Writer::cp_async ? "a cp.async"
                                                : describe(history.written.agent).c_str());
}

void Ordering::read(uint32_t address, int size, Access access, int thread) {
    for (History& history : histories(address, size)) {
        if (access != Access::coherent || history.writer != Writer::coherent_store)
            require_written_before(history, address, "read", thread);
        if (access != Access::coherent) history.add_read(now(thread / kLanes));
    }
}

void Ordering::read_async(uint32_t address, Epoch epoch, bool must_be_written, int thread) {
    const Clock& clock = clocks_[thread / kLanes];
    for (History& history : histories(address, kChunk)) {
        if (history.writer == Writer::none && must_be_written)
            fail(thread % kLanes,
                 "uninitialised shared read at %u, or a race with a write that has yet to run",
                 address);
        require_written_before(history, address, "read", thread);
        if (history.writer <= Writer::cp_async &&
            history.written.count > clock.fenced[history.written.agent])
            fail(thread % kLanes, "shared race at %u: no fence.proxy.async since %s wrote it",
                 address, history.writer == Writer::cp_async ? "a cp.async" : "a store");
        history.add_read(epoch);
    }
    begun_.cover(epoch);
}

void Ordering::write(uint32_t address, int size, Writer writer, Epoch epoch, bool changes,
                     int thread) {
    for (History& history : histories(address, size)) {
        // Atomics may come in any order, and so may stores of the same value.
        bool commutes = (writer == Writer::coherent_store && history.writer == writer) ||
                        (!changes && std::max(writer, history.writer) <= Writer::cp_async);
        if (!commutes) require_written_before(history, address, "write", thread);
        for (Epoch read : history.reads)
            if (!clocks_[thread / kLanes].covers(read))
                fail(thread % kLanes,
                     "shared race at %u: write with no wait for %s, which reads it", address,
                     describe(read.agent).c_str());
        history.reads.clear();
        history.written = epoch, history.writer = writer;
    }
    if (size == kChunk) chunks_[address / kChunk].resize(1);
    if (writer == Writer::bulk_load) begun_.cover(epoch);
}

void Ordering::relabel(uint32_t address, int size, Writer writer, Epoch epoch) {
    for (History& history : histories(address, size))
        history.written = epoch, history.writer = writer;
}
