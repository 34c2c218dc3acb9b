// Order within a vector function. Its loads and stores overtake one another, unless a LocalMemBar stands between them,
// they use the same register, or the store's value depends on the load.
#include "registers.h"

namespace tw::reg {
namespace {

// The latest reader or writer of a block of UB, and the bytes of it that such accesses have touched since a barrier.
struct Latest {
    uint32_t run = 0, touch = 0, bytes = 0;
};

bool depends_on(const std::vector<Step>& steps, uint32_t later, uint32_t earlier) {
    static thread_local std::vector<bool> needed;
    needed.assign(later - earlier + 1, false);
    needed.back() = true;
    for (uint32_t at = later; at > earlier; --at) {
        for (const uint32_t source : steps[at - 1].sources) {
            if (needed[at - earlier] && source >= earlier) needed[source - earlier] = true;
        }
    }
    return needed[0];
}

void report(CoreState& core, const Touch& earlier, const Touch& later, uint64_t address) {
    const char *from = earlier.writes ? "STORE" : "LOAD", *to = later.writes ? "STORE" : "LOAD";
    core.record.call = later.call;
    if (tolerate(core, *text("needs a LocalMemBar<VEC_%s, VEC_%s> after the access on line %d", from, to,
                             earlier.call.site.line)))
        return;
    Session& session = core.session();
    session.report(kRace, text("on %s, nothing in a vector function orders two accesses to %s\n  %s\n  %s\n  Put "
                               "LocalMemBar<MemType::VEC_%s, MemType::VEC_%s>() between them.",
                               *core.name(), *session.buffer(later.call.site, Space::UB, address),
                               *session.where(earlier.call, earlier.writes ? "writes it" : "reads it", PIPE_V),
                               *session.where(later.call, later.writes ? "writes it" : "reads it", PIPE_V), from, to));
    abandon(core);
}

}  // namespace

void check_order(CoreState& core, const Trace& trace) {
    static thread_local std::vector<Latest> latest[2];
    static thread_local uint32_t runs = 0;
    const uint32_t run = ++runs;
    for (auto& blocks : latest) blocks.resize(core.capacities[int(Space::UB)] / kBlock);
    uint32_t fenced[2][2] = {};  // the step of the last barrier between each two kinds of access
    auto fence = trace.fences.begin();
    for (const Touch& touch : trace.touches) {
        for (; fence != trace.fences.end() && fence->step < touch.step; ++fence) {
            for (int kinds = 0; kinds < 4; ++kinds) {
                if (fence->orders[kinds / 2][kinds % 2]) fenced[kinds / 2][kinds % 2] = fence->step;
            }
        }
        uint32_t ordered = 0;  // a step that is known to come before this one
        for (uint32_t at = touch.address, end = at + touch.bytes, next; at < end; at = next) {
            next = lesser<uint32_t>(round_up(at + 1, kBlock), end);
            const uint32_t bytes = (~0u >> (kBlock - (next - at))) << at % kBlock;
            for (int writes = !touch.writes; writes < 2; ++writes) {
                const Latest& other = latest[writes][at / kBlock];
                if (other.run != run || !(other.bytes & bytes)) continue;
                const Touch& earlier = trace.touches[other.touch];
                if (earlier.step < fenced[writes][touch.writes] || earlier.step == touch.step) continue;
                if (earlier.step == ordered || earlier.held_in == touch.held_in) continue;
                if (earlier.address >= next || earlier.address + earlier.bytes <= at) {
                    if (!writes) continue;  // another load of the block came since, and this one is forgotten
                } else if (!writes && depends_on(trace.steps, touch.step, earlier.step)) {
                    ordered = earlier.step;
                    continue;
                }
                return report(core, earlier, touch, at);
            }
            Latest& own = latest[touch.writes][at / kBlock];
            const uint32_t since = greater(fenced[touch.writes][0], fenced[touch.writes][1]);
            const bool adds = own.run == run && trace.touches[own.touch].step > since;
            own = {run, uint32_t(&touch - trace.touches.data()), bytes | (adds ? own.bytes : 0)};
        }
    }
}

}  // namespace tw::reg
