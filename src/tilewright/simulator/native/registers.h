// How to write a call of the register API: open a Work, name its unit, take its sources, and give its results.
// The call happens at once. What it did is checked and timed when the vector function ends.
#pragma once

#include "lanes.h"
#include "machine.h"
#include "register_trace.h"
#include "tilewright/register_core.h"

namespace tw::reg {

// A range of UB that a step reads or writes. A load counts only as far as something has used its register.
struct Touch {
    Call call;
    uint32_t step, address, bytes;
    const Register* held_in;
    bool writes, by_use;
};
// A source whose leading `bytes` are used as far as the step's result is.
struct Passage {
    uint32_t step, source, bytes;
};
struct Fence {
    uint32_t step;
    bool orders[2][2];  // by whether the earlier and the later access write
};

struct Trace {
    Site site;
    bool computes;
    std::string key;  // under which to remember a run without data
    std::vector<Step> steps;
    std::vector<uint16_t> used;  // for each step, the leading bytes of its register that later ones have used
    std::vector<Passage> passages;
    std::vector<Touch> touches;
    std::vector<Fence> fences;
    std::vector<std::pair<const Stream*, Call>> open_streams;
    uint32_t squeezed = 0;  // the bytes that the last Squeeze kept
};
Trace& trace();
// Reports two accesses within the function that nothing orders.
void check_order(CoreState& core, const Trace& trace);

constexpr uint32_t kMostBytes = 2 * kBytes;

// The elements of an operand, side by side. `taint` is null if all are defined.
struct Source {
    const uint8_t *bytes = nullptr, *taint = nullptr;

    const uint8_t* in(Plane plane) const {
        static const uint8_t clean[kMostBytes] = {};
        return plane == Plane::Data ? bytes : taint ? taint : clean;
    }
};
struct Values {
    alignas(64) uint8_t bytes[kMostBytes], taint[kMostBytes];
    bool tainted = false;

    uint8_t* in(Plane plane) { return plane == Plane::Data ? bytes : taint; }
    void mark(uint32_t offset, uint32_t count, uint8_t label) {
        if (!label) return;
        if (!tainted) std::memset(taint, 0, sizeof taint), tainted = true;
        for (uint32_t i = offset; i < offset + count; ++i) taint[i] = greater(taint[i], label);
    }
    // Each byte is as tainted as the same byte of the source.
    void inherit(Source source, uint32_t count) {
        if (!source.taint) return;
        if (!tainted) std::memset(taint, 0, sizeof taint), tainted = true;
        for (uint32_t i = 0; i < count; ++i) taint[i] = greater(taint[i], source.taint[i]);
    }
    // Runs `move(plane)` on the data, and on the taint if any source has some.
    template <class Move>
    void rearrange(bool any_taint, const Move& move) {
        move(Plane::Data);
        if ((tainted = any_taint)) move(Plane::Taint);
    }
};

inline uint32_t bytes_in(Vector vector) { return vector.parts * kBytes; }
inline uint32_t lanes_in(Vector vector) { return bytes_in(vector) / size_of(vector.type); }
// The bits of a mask for each element.
inline uint32_t step_in(Vector vector) { return size_of(vector.type) / vector.parts; }

class Work {
public:
    explicit Work(Call call);

    void takes(Unit unit, uint32_t busy = 1) { step().unit = unit, step().busy = lesser(busy, 255); }
    // Whether there are values to work on. Masks that do not depend on data are made in any case.
    bool computes() const { return trace.computes; }

    // `mask` limits the lanes that are used.
    Source read(Vector vector, const Mask* mask = nullptr);
    Source read_leading(Vector vector, uint32_t bytes);
    // For a source whose lanes only pass into the result.
    Source pass_on(Vector vector, const Mask* mask = nullptr);
    const Mask& read(const Mask& mask);
    void write(Vector dst, const Values& values);
    // The lanes that the mask leaves out become 0, or keep the value `old`.
    void write(Vector dst, Values& values, const Mask* mask, Source old = {});
    void write(Mask& dst, const Values& bits);

    CoreState& core;
    Trace& trace;
    const Call call;
    const uint32_t number;

private:
    Step& step() { return trace.steps[number - 1]; }
    void depend_on(const Register& source);
    uint8_t undefined() { return core.session().taint_for({call, Space::MAX, 0}); }

    int sources_ = 0, staged_ = 0;
    Values staging_[3];
};

// Calls `visit` with the element size as a constant.
template <class Visit>
void with_size(uint32_t size, const Visit& visit) {
    size == 1 ? visit(uint8_t()) : size == 2 ? visit(uint16_t()) : size == 4 ? visit(uint32_t()) : visit(uint64_t());
}
// Copies `count` elements of `size` bytes, with steps in bytes.
inline void copy_lanes(uint8_t* to, uint32_t to_step, const uint8_t* from, uint32_t from_step, uint32_t size,
                       uint32_t count) {
    with_size(size, [=](auto word) {
        for (uint32_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, sizeof word);
    });
}

}  // namespace tw::reg
