// The register API's calls that work lane by lane.
#include <cmath>

#include "registers.h"

namespace tw::reg {
namespace {

using AscendC::Reg::SatMode;

constexpr Types kAllFloats = kFloats | types(Type::BF16), kNumbers = kIntegers | kAllFloats;
constexpr Types kSigned = types(Type::I8, Type::I16, Type::I32, Type::I64), kWords = types(Type::I32, Type::U32);
constexpr Types kWideIntegers = kIntegers & ~types(Type::I8, Type::U8);
// Instructions in the vendor's routines, roughly.
constexpr int kLongSteps = 6, kDivisionSteps = 30;

bool is_integer(Type type) { return types(type) & kIntegers; }

Types types_of(const Arithmetic& what) {
    switch (what.op) {
        case Op::Add:
        case Op::Sub:
        case Op::Max:
        case Op::Min: return kNumbers;
        case Op::Mul:
        case Op::MulAddDst: return kWideIntegers | (what.b.at ? kAllFloats : kFloats);
        case Op::Div: return kWideIntegers | kFloats;
        case Op::ShiftLeft:
        case Op::ShiftRight: return kIntegers;
        case Op::Abs:
        case Op::Neg:
        case Op::Ascend:
        case Op::Descend: return kSigned | kFloats;
        case Op::Relu: return kFloats | types(Type::I32, Type::I64);
        case Op::AbsSub: return kFloats | types(Type::I64);
        case Op::MulDstAdd:
        case Op::Truncate: return kAllFloats;
        default: return what.op >= Op::Prelu && what.op <= Op::Sqrt ? kFloats : ~types(Type::F64);
    }
}

bool approximates(Op op) { return op == Op::Div || (op >= Op::Exp && op <= Op::Sqrt); }

void take_unit(Work& work, const Arithmetic& what) {
    const Op op = what.op;
    const Type type = what.dst.type;
    const bool multiplies = op == Op::Mul || op == Op::MulAddDst || op == Op::MulDstAdd || op == Op::Prelu;
    if (op == Op::Div && bits_of(type) == 64)
        return work.takes(what.dst.parts == 2 ? Unit::DividePairs : Unit::Divide64);
    if (op == Op::Div && is_integer(type)) return work.takes(Unit::Routine, kDivisionSteps);
    if (bits_of(type) == 64) return work.takes(Unit::Routine, kLongSteps);
    if (what.refinement.extra_steps) return work.takes(Unit::Routine, 4 + what.refinement.extra_steps);
    if (approximates(op)) return work.takes(Unit::Slow, lanes_in(what.dst) / 16);
    if (op == Op::Spread || (op == Op::Duplicate && what.mask)) return work.takes(Unit::Shuffle);
    const bool adds = op <= Op::Sub || op == Op::Abs || op == Op::Neg || op >= Op::Ascend;
    const bool moves_too = what.merges && op <= Op::Min;  // merging is a second instruction
    work.takes(multiplies ? Unit::Multiply : Unit::Simple,
               1 + (op == Op::Truncate || (is_integer(type) && (adds || multiplies))) + moves_too);
}

// The product is not rounded.
void multiply_add(Type type, uint8_t* dst, const uint8_t* a, const uint8_t* b, const uint8_t* c, uint32_t count) {
    if (is_integer(type)) {
        for (uint32_t i = 0; i < count; ++i)
            store_integer(type, dst, i,
                          uint64_t(load_integer(type, a, i)) * load_integer(type, b, i) + load_integer(type, c, i));
        return;
    }
    float x[kBytes / 2], y[kBytes / 2], z[kBytes / 2];
    widen(type, x, a, count), widen(type, y, b, count), widen(type, z, c, count);
    for (uint32_t i = 0; i < count; ++i) {
        if (type == Type::F32) tw::store(dst + 4 * i, std::fma(x[i], y[i], z[i]));
        else if (type == Type::F16) tw::store(dst + 2 * i, half(double(x[i]) * y[i] + z[i]));
        else tw::store(dst + 2 * i, bfloat16_t(double(x[i]) * y[i] + z[i]));
    }
}

template <class Each>
void in_floats(Type type, uint8_t* dst, const uint8_t* a, const uint8_t* b, uint32_t count, const Each& each) {
    float x[kBytes / 2], y[kBytes / 2];
    widen(type, x, a, count), widen(type, y, b, count);
    for (uint32_t i = 0; i < count; ++i) x[i] = each(x[i], y[i], i);
    narrow(type, dst, x, count);
}

void compute(const Core& core, const Arithmetic& what, uint8_t* dst, const uint8_t* a, const uint8_t* b,
             const uint8_t* old) {
    const Type type = what.dst.type;
    const uint32_t count = lanes_in(what.dst), bytes = bytes_in(what.dst), size = size_of(type);
    const auto shared = [&](VectorOp op, const uint8_t* first, const uint8_t* second = nullptr) {
        LaneWork lanes = {op, type, type, 0, what.scalar};
        lanes.saturates = is_integer(type) && core.saturate_integers;
        lanes.flushes = approximates(what.op) && !is_integer(type) && !what.refinement.keeps_subnormals;
        compute_lanes(lanes, {dst, first, second, nullptr, count, 0});
    };
    const auto bitwise = [&](auto each) {
        for (uint32_t i = 0; i < bytes; ++i) dst[i] = each(a[i], b[i]);
    };
    const auto shift = [&](VectorOp op) {
        if (!what.b.at && what.scalar <= bits_of(type) && (size == 2 || size == 4)) return shared(op, a);
        shared(op, a, b);
    };
    const auto scaled_logarithm = [&](float factor) {
        shared(VectorOp::Ln, a);
        in_floats(type, dst, dst, dst, count, [=](float x, float, uint32_t) { return x * factor; });
    };
    switch (what.op) {
        case Op::Add: return shared(VectorOp::Add, a, b);
        case Op::Sub: return shared(VectorOp::Sub, a, b);
        case Op::Mul: return shared(VectorOp::Mul, a, b);
        case Op::Div: return shared(VectorOp::Div, a, b);
        case Op::Max: return shared(VectorOp::Max, a, b);
        case Op::Min: return shared(VectorOp::Min, a, b);
        case Op::And: return bitwise([](uint8_t x, uint8_t y) { return x & y; });
        case Op::Or: return bitwise([](uint8_t x, uint8_t y) { return x | y; });
        case Op::Xor: return bitwise([](uint8_t x, uint8_t y) { return x ^ y; });
        case Op::Not: return bitwise([](uint8_t x, uint8_t) { return ~x; });
        case Op::ShiftLeft: return shift(VectorOp::ShiftLeft);
        case Op::ShiftRight: return shift(VectorOp::ShiftRight);
        case Op::Abs: return shared(VectorOp::Abs, a);
        case Op::Neg: return shared(VectorOp::Neg, a);
        case Op::Relu: return shared(VectorOp::Relu, a);
        case Op::Prelu:
            return in_floats(type, dst, a, b, count, [](float x, float y, uint32_t) { return x < 0 ? x * y : x; });
        case Op::Exp: return shared(VectorOp::Exp, a);
        case Op::Ln: return shared(VectorOp::Ln, a);
        case Op::Log2: return scaled_logarithm(1.4426950408889634);
        case Op::Log10: return scaled_logarithm(0.4342944819032518);
        case Op::Sqrt: return shared(VectorOp::Sqrt, a);
        case Op::AbsSub: return shared(VectorOp::Sub, a, b), shared(VectorOp::Abs, dst);
        case Op::MulAddDst: return multiply_add(type, dst, a, b, old, count);
        case Op::MulDstAdd: return multiply_add(type, dst, old, a, b, count);
        case Op::Truncate: {
            float values[kBytes / 2];
            widen(type, values, a, count);
            cast_lanes({VectorOp::Cast, Type::F32, Type::F32, uint8_t(what.rounding), 0},
                       {values, values, nullptr, nullptr, count, 0});
            return narrow(type, dst, values, count);
        }
        case Op::Move: return void(std::memcpy(dst, a, bytes));
        case Op::Duplicate: return void(std::memcpy(dst, b, bytes));
        case Op::Spread: return copy_lanes(dst, size, a, 0, size, count);
        case Op::Ascend:
        case Op::Descend: {
            const auto rise = [&](uint32_t i) { return what.op == Op::Ascend ? i : count - 1 - i; };
            if (!is_integer(type))
                return in_floats(type, dst, b, b, count, [&](float x, float, uint32_t i) { return x + rise(i); });
            for (uint32_t i = 0; i < count; ++i) store_integer(type, dst, i, what.scalar + rise(i));
        }
    }
}

// Converts the lanes, of which those of the narrower type lie apart, at the place that the layout names.
struct Conversion {
    Vector dst, src;
    uint32_t count, to_size, from_size, to_step, from_step, to_start = 0, from_start = 0;

    Conversion(Core& core, Vector dst, Vector src, int layout) : dst(dst), src(src) {
        const bool nibbles = lesser(bits_of(dst.type), bits_of(src.type)) == 4;  // which go in pairs
        to_size = nibbles ? bits_of(dst.type) / 4 : size_of(dst.type);
        from_size = nibbles ? bits_of(src.type) / 4 : size_of(src.type);
        count = lesser(bytes_in(dst) / to_size, bytes_in(src) / from_size);
        const bool spread = greater(to_size, from_size) < 8;  // 64-bit elements go to and from the low half
        to_step = spread ? kBytes / count : to_size, from_step = spread ? kBytes / count : from_size;
        const int places = greater(to_step / to_size, from_step / from_size);
        if (places == 1) return;
        require_range(core, "the layout", layout, 0, places - 1);
        (to_size < from_size ? to_start : from_start) = layout * lesser(to_size, from_size);
    }

    // `convert(to, from, other)` works on elements that lie side by side.
    template <class Convert>
    void run(Work& work, const Mask& mask, Vector second, const Convert& convert) const {
        const uint32_t bit_step = from_size < 8 && to_size < 8 ? from_step : kBytes / count;
        const uint32_t used = lesser<uint32_t>(round_up(work.read(mask).extent, bit_step), kBytes);
        const Source sources[] = {work.read_leading(src, used), work.read_leading(second, used)};
        Values result;
        if (!work.computes()) return work.write(dst, result);
        alignas(64) uint8_t from[2][kMostBytes], to[kMostBytes];
        for (int i = 0; i < 2 && sources[i].bytes; ++i)
            copy_lanes(from[i], from_size, sources[i].bytes + from_start, from_step, from_size, count);
        convert(to, from[0], from[1]);
        const bool all = !from_start && mask.full & bit_step;
        for (uint32_t i = 0; !all && i < count; ++i) {
            if (!mask.bytes[i * bit_step + from_start]) std::memset(to + i * to_size, 0, to_size);
        }
        std::memset(result.bytes, 0, bytes_in(dst));
        copy_lanes(result.bytes + to_start, to_step, to, to_size, to_size, count);
        for (uint32_t i = 0; (sources[0].taint || sources[1].taint || mask.tainted) && i < count; ++i) {
            const uint32_t bit = i * bit_step + from_start;
            uint8_t label = mask.tainted ? mask.taint[bit] : 0;
            for (const Source& source : sources) {
                if (source.taint && mask.bytes[bit])
                    label = greater(label, worst(source.taint + from_start + i * from_step, from_size));
            }
            result.mark(to_start + i * to_step, to_size, label);
        }
        work.write(dst, result);
    }
};

// Keeps the low bits of what does not fit.
void wrap(const LaneWork& work, uint8_t* to, const uint8_t* from, uint32_t count) {
    float values[kBytes];
    if (!is_integer(work.from))
        widen(work.from, values, from, count), round_to_whole(values, values, count, RoundMode(work.mode));
    for (uint32_t i = 0; i < count; ++i) {
        if (is_integer(work.from)) store_integer(work.to, to, i, load_integer(work.from, from, i));
        else if (std::fabs(values[i]) < 0x1p63f) store_integer(work.to, to, i, int64_t(values[i]));
        else if (std::isfinite(values[i])) store_integer(work.to, to, i, 0);
    }
}

}  // namespace

void arithmetic(Call call, const Arithmetic& what) {
    Work work(call);
    const Op op = what.op;
    const Type type = what.dst.type;
    require_type(work.core, "dst", type, types_of(what));
    const bool may_merge = op == Op::Move || op == Op::Duplicate || op == Op::Spread ||
                           (what.b.at && (op == Op::Add || op == Op::Max || op == Op::Min));
    if (what.merges && !may_merge) refuse(work.core, "it has only the mode ZEROING");
    if (op == Op::Truncate) require_range(work.core, "roundMode", int(what.rounding), 1, int(RoundMode::CAST_TRUNC));
    if ((op == Op::ShiftLeft || op == Op::ShiftRight) && !what.b.at)
        require_range(work.core, "the shift", what.scalar, 0, INT16_MAX);
    take_unit(work, what);

    const Mask* mask = what.mask ? &work.read(*what.mask) : nullptr;
    const bool accumulates = op == Op::MulAddDst || op == Op::MulDstAdd;
    const Source a = op == Op::Spread ? work.read_leading(what.a, step_in(what.a))
                     : op == Op::Move ? work.pass_on(what.a, mask)
                                      : work.read(what.a, mask);
    const Source b = work.read(what.b, mask);
    const Source old = what.merges ? work.pass_on(what.dst) : accumulates ? work.read(what.dst, mask) : Source{};
    Values result;
    if (work.computes()) {
        const uint32_t bytes = bytes_in(what.dst), size = size_of(type);
        alignas(64) uint8_t scalars[kMostBytes];
        if (!b.bytes) copy_lanes(scalars, size, reinterpret_cast<const uint8_t*>(&what.scalar), 0, size, bytes / size);
        compute(work.core, what, result.bytes, a.bytes, b.bytes ? b.bytes : scalars, old.bytes);
        if (work.core.saturate && op < Op::Move) saturate(type, result.bytes, lanes_in(what.dst));
        if (op != Op::Spread) result.inherit(a, bytes);
        else if (a.taint) result.mark(0, bytes, worst(a.taint, size));
        result.inherit(b, bytes);
        if (accumulates) result.inherit(old, bytes);
    }
    work.write(what.dst, result, mask, what.merges ? old : Source{});
}

void multiply_long(Call call, Vector low, Vector high, Vector a, Vector b, const Mask& mask) {
    Work work(call);
    require_type(work.core, "dst", low.type, kWords);
    work.takes(Unit::Multiply, 2);
    const Source x = work.read(a, &work.read(mask)), y = work.read(b, &mask);
    Values halves[2];
    for (int half = 0; work.computes() && half < 2; ++half) {
        for (uint32_t i = 0; i < lanes_in(a); ++i) {
            const uint64_t product = uint64_t(load_integer(a.type, x.bytes, i)) * load_integer(a.type, y.bytes, i);
            store_integer(a.type, halves[half].bytes, i, product >> 32 * half);
        }
        halves[half].inherit(x, kBytes), halves[half].inherit(y, kBytes);
    }
    work.write(low, halves[0], &mask), work.write(high, halves[1], &mask);
}

// A subtraction adds the complement, so its carry is set where it does not borrow.
void add_with_carry(Call call, Mask& carry, Vector dst, Vector a, Vector b, const Mask* carry_in, const Mask& mask,
                    bool subtracts) {
    Work work(call);
    require_type(work.core, "dst", dst.type, kWords);
    work.takes(Unit::Simple, 2);
    const Source x = work.read(a, &work.read(mask)), y = work.read(b, &mask);
    if (carry_in) work.read(*carry_in);
    Values sums, carries;
    std::memcpy(carries.bytes, mask.bytes, kBytes);
    for (uint32_t at = 0; work.computes() && at < kBytes; at += 4) {
        const auto other = tw::load<uint32_t>(y.bytes + at);
        const uint64_t sum = uint64_t(tw::load<uint32_t>(x.bytes + at)) + (subtracts ? ~other : other) +
                             (carry_in ? carry_in->bytes[at] : subtracts);
        tw::store(sums.bytes + at, uint32_t(sum));
        tw::store(carries.bytes + at, uint32_t(mask.bytes[at] && sum >> 32));
        const uint8_t label = greater(greater(worst(x.in(Plane::Taint) + at, 4), worst(y.in(Plane::Taint) + at, 4)),
                                      carry_in && carry_in->tainted ? carry_in->taint[at] : 0);
        if (mask.bytes[at]) sums.mark(at, 4, label), carries.mark(at, 1, label);
    }
    work.write(dst, sums, &mask), work.write(carry, carries);
}

void compare(Call call, Mask& dst, AscendC::CMPMODE mode, Vector a, Vector b, uint64_t scalar, const Mask& mask) {
    Work work(call);
    require_type(work.core, "src", a.type, kNumbers);
    if (bits_of(a.type) == 64) work.takes(Unit::Routine, kLongSteps);
    const Source x = work.read(a, &work.read(mask)), y = work.read(b, &mask);
    const uint32_t count = lanes_in(a), size = size_of(a.type), step = step_in(a);
    uint8_t truths[kBytes / 8];
    std::memset(truths, 0xff, sizeof truths);
    if (work.computes())
        compute_lanes({VectorOp::Compare, Type::U8, a.type, uint8_t(mode), scalar},
                      {truths, x.bytes, y.bytes, nullptr, count, 0});
    Values bits;
    std::memset(bits.bytes, 0, kBytes);
    for (uint32_t i = 0; i < count; ++i) bits.bytes[i * step] = mask.bytes[i * step] & truths[i / 8] >> i % 8;
    for (uint32_t i = 0; (x.taint || y.taint || mask.tainted) && i < count; ++i) {
        const uint8_t label =
            greater(worst(x.in(Plane::Taint) + i * size, size), worst(y.in(Plane::Taint) + i * size, size));
        bits.mark(i * step, 1, greater(mask.bytes[i * step] ? label : 0, mask.tainted ? mask.taint[i * step] : 0));
    }
    work.write(dst, bits);
}

void select(Call call, Vector dst, Vector a, Vector b, const Mask& choice) {
    Work work(call);
    const Source chosen = work.pass_on(a, &choice), other = work.pass_on(b);
    Values result;
    if (work.computes()) std::memcpy(result.bytes, chosen.bytes, bytes_in(dst)), result.inherit(chosen, bytes_in(dst));
    work.write(dst, result, &work.read(choice), other);
}

void cast(Call call, Vector dst, Vector src, const AscendC::Reg::CastTrait& trait, const Mask& mask) {
    Work work(call);
    Core& core = work.core;
    const Type to = dst.type, from = src.type;
    if (to == from || (from == Type::I32 && to == Type::F16))
        refuse(core, "registers have no cast from %s to %s", name_of(from), name_of(to));
    const bool rounds = cast_modes(core, to, from) > 1;
    const RoundMode mode = !rounds                                   ? RoundMode::CAST_NONE
                           : trait.roundMode == RoundMode::CAST_NONE ? RoundMode::CAST_RINT
                                                                     : trait.roundMode;
    if (mode == RoundMode::UNKNOWN)
        refuse(core, "%s to %s rounds, so its trait needs a roundMode", name_of(from), name_of(to));
    require_cast(core, to, from, mode);
    if (trait.mrgMode == AscendC::Reg::MaskMergeMode::MERGING) refuse(core, "it has only the mode ZEROING");
    work.takes(Unit::Multiply, types(to, from) & ~kAllFloats ? 2 : 1);

    const bool to_integers = is_integer(to) || to == Type::I4;
    const bool by_core = to_integers ? !(core.control >> 59 & 1) : core.saturate;
    const bool saturates = core.control >> 60 & 1
                               ? by_core
                               : trait.satMode != SatMode::NO_SAT && (to_integers || trait.satMode == SatMode::SAT);
    const Conversion conversion(core, dst, src, int(trait.layoutMode));
    const uint32_t count = conversion.count * conversion.to_size * 8 / bits_of(to);
    const LaneWork lanes = {VectorOp::Cast, to, from, uint8_t(mode), 0, saturates};
    conversion.run(work, mask, {}, [&](uint8_t* out, const uint8_t* in, const uint8_t*) {
        cast_lanes(lanes, {out, in, nullptr, nullptr, count, 0});
        if (saturates) saturate(to, out, count);
        else if (is_integer(to) && (!is_integer(from) || bits_of(to) < bits_of(from))) wrap(lanes, out, in, count);
    });
}

void multiply_and_cast(Call call, Vector dst, Vector src, float factor, int layout, const Mask& mask) {
    Work work(call);
    require_type(work.core, "dst", dst.type, types(Type::F16)),
        require_type(work.core, "src", src.type, types(Type::F32));
    work.takes(Unit::Multiply);
    Conversion(work.core, dst, src, layout).run(work, mask, {}, [=](uint8_t* out, const uint8_t* in, const uint8_t*) {
        float products[kBytes / 4];
        for (uint32_t i = 0; i < kBytes / 4; ++i) products[i] = tw::load<float>(in + 4 * i) * factor;
        narrow(Type::F16, out, products, kBytes / 4, RoundMode::CAST_ROUND);
    });
}

void exp_of_difference(Call call, Vector dst, Vector a, Vector b, int layout, const Mask& mask) {
    Work work(call);
    require_type(work.core, "dst", dst.type, types(Type::F32)), require_type(work.core, "src", a.type, kFloats);
    work.takes(Unit::Slow, 4);
    Conversion(work.core, dst, a, layout)
        .run(work, mask, b, [=](uint8_t* out, const uint8_t* first, const uint8_t* second) {
            constexpr uint32_t count = kBytes / 4;
            float x[count], y[count];
            widen(a.type, x, first, count), widen(a.type, y, second, count);
            for (uint32_t i = 0; i < count; ++i) x[i] -= y[i];
            compute_lanes({VectorOp::Exp, Type::F32, Type::F32, 0, 0, false, true},
                          {out, x, nullptr, nullptr, count, 0});
        });
}

}  // namespace tw::reg
