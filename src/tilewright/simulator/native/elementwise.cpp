// The Vector unit's lane-by-lane instructions: what each accepts, and walking their operands.
#include "lanes.h"

namespace tw {
namespace {

using Op = VectorOp;
using AscendC::SELMODE;

constexpr Types kArithmetic = kFloats | types(Type::I16, Type::I32);

Types source_types(Op op) {
    switch (op) {
            // clang-format off
        case Op::Add: case Op::Sub: case Op::Mul: case Op::Max: case Op::Min:
        case Op::Adds: case Op::Muls: case Op::Maxs: case Op::Mins: case Op::Index: return kArithmetic;
        case Op::And: case Op::Or: case Op::Not: case Op::Ands: case Op::Ors: return types(Type::I16, Type::U16);
        case Op::ShiftLeft: case Op::ShiftRight: return types(Type::I16, Type::U16, Type::I32, Type::U32);
        case Op::AddRelu: case Op::SubRelu: case Op::AddReluCast: case Op::SubReluCast: return kFloats | types(Type::I16);
        case Op::Relu: case Op::Compare: case Op::Compares: return kFloats | types(Type::I32);
        case Op::Copy: case Op::Duplicate: return k16And32Bits;
        // clang-format on
        case Op::MulCast: return types(Type::F16);
        case Op::AddDeqRelu: return types(Type::I32);
        case Op::Cast: return ~Types(0);
        default: return kFloats;
    }
}

// What the architecture with vector registers takes besides.
Types later_source_types(Op op) {
    constexpr Types kBrain = types(Type::BF16), kSigned = types(Type::I8, Type::I16, Type::I32, Type::I64);
    constexpr Types kWider = kIntegers & ~types(Type::I8, Type::U8),
                    kScalars = kIntegers & ~types(Type::U16, Type::U32);
    switch (op) {
            // clang-format off
        case Op::Add: case Op::Sub: case Op::Max: case Op::Min:
        case Op::Compare: case Op::Compares: case Op::Select: case Op::Selects: return kIntegers | kBrain;
        case Op::And: case Op::Or: case Op::Not: case Op::ShiftLeft: case Op::ShiftRight: return kIntegers;
        case Op::Adds: case Op::Maxs: case Op::Mins: return kScalars | kBrain;
        case Op::Muls: case Op::Subs: return (kScalars & kWider) | kBrain;
        case Op::Abs: case Op::Neg: case Op::Index: return kSigned;
        case Op::Copy: case Op::Duplicate: return kIntegers | kFloat8s;
        case Op::Axpy: case Op::FusedMulAdd: return kBrain;
        case Op::Ands: case Op::Ors: case Op::Divs: return types(Type::I64, Type::U64);
        // clang-format on
        case Op::Mul: return kWider | kBrain;
        case Op::Div: return kWider;
        case Op::Relu: return types(Type::I64);
        default: return 0;
    }
}

Types destination_types(Op op, Type from) {
    switch (op) {
        case Op::AddReluCast:
        case Op::SubReluCast: return types(from == Type::F32 ? Type::F16 : Type::I8);
        case Op::MulCast: return types(Type::I8, Type::U8);
        case Op::AddDeqRelu: return types(Type::F16);
        case Op::MulAddDst:
        case Op::Axpy: return types(from, Type::F32);
        case Op::Compare:
        case Op::Compares: return types(Type::I8, Type::U8);
        case Op::Cast: return ~Types(0);
        default: return types(from);
    }
}

bool compares(Op op) { return op == Op::Compare || op == Op::Compares; }
bool selects(Op op) { return op == Op::Select || op == Op::Selects; }
bool reads_destination(Op op) {
    return op == Op::MulAddDst || op == Op::FusedMulAdd || op == Op::MulAddRelu || op == Op::Axpy;
}

struct Instruction {
    LaneWork work;
    Shape shape;
    Operand dst = {}, a = {}, b = {}, c = {};
    bool overlaps = false, reads_ahead = false, selector_by_address = false;
    Ref scalar_at = {};

    // A lane is tainted by the same lane of its sources; Select takes only the chosen one's.
    void spread(const LaneArguments& lanes, const uint8_t* choices) const {
        const auto taint = [](const Operand& operand, const void* values, size_t lane) -> uint8_t {
            return values
                       ? worst(static_cast<const uint8_t*>(values) + lane * operand.bits / 8, ceil_div(operand.bits, 8))
                       : 0;
        };
        auto* out = static_cast<uint8_t*>(lanes.dst);
        const auto alike = [&](const Operand& source) { return !source.bits || source.bits == dst.bits; };
        if (alike(a) && alike(b) && alike(c)) {
            const size_t bytes = lanes.count * dst.bits / 8;
            std::memset(out, 0, bytes);
            for (const void* source : {lanes.a, lanes.b, lanes.c}) {
                for (size_t i = 0; source && i < bytes; ++i)
                    out[i] = greater(out[i], static_cast<const uint8_t*>(source)[i]);
            }
            return;
        }
        for (size_t lane = 0; lane < lanes.count; ++lane) {
            const uint8_t first = taint(a, lanes.a, lane), second = taint(b, lanes.b, lane);
            const uint8_t own = greater(!choices ? greater(first, second)
                                        : (choices[lane / 8] >> lane % 8 & 1) != work.scalar_first ? first
                                                                                                   : second,
                                        taint(c, lanes.c, lane));
            uint8_t* at = out + lane * dst.bits / 8;
            // Lanes that share a byte taint it only together, since a tail's garbage must not taint its neighbours.
            if (dst.bits < 8) *at = lane * dst.bits % 8 ? lesser(*at, own) : own;
            else std::memset(at, own, dst.bits / 8);
        }
    }

    void compute(const LaneWork& what, const LaneArguments& lanes) const {
        compute_lanes(what, lanes);
        if (work.saturates) saturate(work.to, lanes.dst, lanes.count);
    }

    void operator()(Core& core, Plane plane) const {
        LaneWork what = work;
        Operand third = c;
        const uint8_t* in_register = core.data(compare_register());
        if (scalar_at.space != Space::MAX) {
            require_defined(core, scalar_at, 0, size_of(work.from), "its scalar");
            std::memcpy(&what.scalar, core.data(scalar_at), size_of(work.from));
        }
        if (selector_by_address) {
            const auto address = load<uint32_t>(in_register), base = uint32_t(host_address({0, 0, Space::UB}));
            third.ref.address = address < core.capacities[int(Space::UB)] ? address : uint32_t(address - base);
            touch_indirectly(core, third.ref, 0, shape.repeats * third.repeat);
        }
        const auto base = [&](const Operand& operand) { return operand.bits ? core.at(plane, operand.ref) : nullptr; };
        if (dst.ref.bound == kInRegister) std::memset(base(dst), 0, 16);
        const uint64_t count = shape.count();
        if (plane == Plane::Data && count && !overlaps && dst.dense(shape) && a.dense(shape) && b.dense(shape) &&
            c.dense(shape)) {
            return compute(what, {base(dst), base(a), base(b), base(third), count, 0});
        }
        alignas(64) uint8_t staging[4][kRepeat];
        const uint8_t* source = base(a);
        if (reads_ahead)
            source = static_cast<uint8_t*>(
                std::memcpy(scratch(core, shape.repeats * a.repeat), source, shape.repeats * a.repeat));
        for (uint64_t repeat = 0; repeat < shape.repeats; ++repeat) {
            const bool direct =
                plane == Plane::Data && !overlaps && dst.block == kBlock && shape.of(repeat) == leading(shape.lanes);
            const LaneArguments lanes = {direct ? base(dst) + repeat * dst.repeat : staging[0],
                                         a.view(source, shape, repeat, staging[1]),
                                         b.view(base(b), shape, repeat, staging[2]),
                                         third.view(base(third), shape, repeat, staging[3]),
                                         shape.lanes,
                                         repeat * shape.lanes};
            if (plane == Plane::Data) compute(what, lanes);
            else spread(lanes, selects(work.op) ? core.data(third.ref) + repeat * third.repeat : nullptr);
            if (!direct) dst.put(base(dst), shape, repeat, staging[0]);
        }
    }
};

// Follows overlapping operands block by block, and refuses what the chip forbids. True if the source reads a block that
// the destination has written, or one that it holds in another width.
bool follow_overlap(Core& core, const Instruction& in, const Operand& src, const char* name, bool accumulates,
                    uint64_t dst_end) {
    const Operand& dst = in.dst;
    const Shape& shape = in.shape;
    // For each block of UB, one more than the number of the destination block that was last written there.
    const uint64_t blocks = core.capacities[int(Space::UB)] / kBlock, first = dst.ref.address / kBlock;
    const uint64_t reach = lesser(ceil_div(dst_end, kBlock), blocks) - lesser(first, blocks);
    auto* written = static_cast<uint32_t*>(std::memset(scratch(core, 4 * reach), 0, 4 * reach));
    bool shares = false;
    const auto each_block = [&](const Operand& operand, uint64_t repeat, const auto& visit) {
        const uint32_t per_block = 256 / operand.bits;
        for (uint32_t i = 0; i * per_block < shape.lanes; ++i) {
            const uint64_t block = (operand.ref.address + operand.offset(repeat, i * per_block)) / kBlock - first;
            if (shape.of(repeat) >> i * per_block & leading(per_block) && block < reach)
                visit(written[block], uint32_t(repeat * 8 + i + 1));
        }
    };
    for (uint64_t repeat = 0; repeat < shape.repeats; ++repeat) {
        each_block(src, repeat, [&](uint32_t writer, uint32_t) {
            if (writer && !accumulates)
                refuse(core, "repeat %llu reads, as %s, what repeat %u wrote; give dst bytes of its own",
                       (unsigned long long)repeat, name, (writer - 1) / 8);
            shares |= writer != 0;
        });
        each_block(dst, repeat, [](uint32_t& writer, uint32_t number) { writer = number; });
        each_block(src, repeat, [&](uint32_t writer, uint32_t number) {
            if (writer <= repeat * 8) return;
            if (writer != number && src.bits == dst.bits)
                refuse(core, "dst and %s overlap in part; within a repeat they must be the same bytes or apart", name);
            shares |= src.bits != dst.bits;
        });
    }
    return shares;
}

// Whether the source shares bytes with the destination other than lane for lane. Within a repeat they must coincide or
// be apart, and no repeat may read what an earlier one wrote, unless the instruction `accumulates`.
bool check_overlap(Core& core, const Instruction& in, const Operand& src, const char* name, bool accumulates) {
    if (!computing(core)) return false;
    const Operand& dst = in.dst;
    const Shape& shape = in.shape;
    const LaneMask active = shape.of(0);
    const uint32_t last_lane = active >> 64 ? 127 - __builtin_clzll(active >> 64) : 63 - __builtin_clzll(active);
    const auto end = [&](const Operand& operand) {
        const uint64_t count = operand.dense(shape) ? shape.count() : 0;
        if (count) return operand.ref.address + ceil_div(count * operand.bits, 8);
        return operand.ref.address + round_up(operand.offset(shape.repeats - 1, last_lane) + 1, kBlock);
    };
    if (!src.bits || end(src) <= dst.ref.address || end(dst) <= src.ref.address) return false;
    const bool same = src.ref.address == dst.ref.address && src.bits == dst.bits && src.block == dst.block &&
                      (src.repeat == dst.repeat || shape.repeats == 1);
    if (same && dst.block && (shape.repeats == 1 || dst.repeat > dst.offset(0, last_lane))) return false;
    if (dst.bits < 8) return true;
    return follow_overlap(core, in, src, name, accumulates, end(dst)) || !same;
}

void require_mode(Core& core, const Elementwise& what, Type from) {
    const Op op = what.op;
    if (op == Op::Cast) require_cast(core, what.dst.ref.type, from, RoundMode(what.mode));
    if (op == Op::ShiftLeft || op == Op::ShiftRight) require_range(core, "the shift", what.scalar, 0, bits_of(from));
    if (compares(op) && from == Type::I32 && !core.has().register_vectors &&
        AscendC::CMPMODE(what.mode) != AscendC::CMPMODE::EQ)
        refuse(core, "int32_t can only be compared with CMPMODE::EQ");
    if (compares(op) && what.lanes.form == Lanes::Count && what.lanes.low * size_of(from) % kRepeat) {
        refuse(core, "count is %llu, but must cover a multiple of 256 bytes", (unsigned long long)what.lanes.low);
    }
    if (selects(op) && (op == Op::Selects) != (SELMODE(what.mode) == SELMODE::VSEL_TENSOR_SCALAR_MODE)) {
        refuse(core, "a scalar src1 goes with VSEL_TENSOR_SCALAR_MODE, and a tensor with the other modes");
    }
    if ((selects(op) && SELMODE(what.mode) != SELMODE::VSEL_CMPMASK_SPR) || op == Op::AddDeqRelu) use_reserved_ub(core);
}

bool generates(Op op) { return op == Op::Duplicate || op == Op::Index; }

bool has_two_sources(const Elementwise& what) {
    const Op op = what.op;
    const bool shifts_by_tensor = (op == Op::ShiftLeft || op == Op::ShiftRight) && what.b.ref.space != Space::MAX;
    return op <= Op::MulAddRelu || op == Op::Compare || op == Op::Select || shifts_by_tensor;
}

Type source_type(const Elementwise& what) { return (generates(what.op) ? what.dst : what.a).ref.type; }

void require_operand_types(Core& core, const Elementwise& what, Type from) {
    const Op op = what.op;
    const bool later = core.has().register_vectors;
    if (op >= Op::Subs) require_feature(core, later, "such call");
    require_type(core, generates(op) ? "dst" : "src", from, source_types(op) | (later ? later_source_types(op) : 0));
    require_type(core, "dst", what.dst.ref.type, destination_types(op, from));
    require_mode(core, what, from);
}

LaneWork lane_work(const Core& core, const Elementwise& what, Type from) {
    const Op op = what.op;
    const Type to = what.dst.ref.type;
    const bool later = core.has().register_vectors;
    const bool dequantises = op == Op::AddDeqRelu || (op == Op::Cast && from == Type::I32 && to == Type::F16);
    const bool only_moves = op == Op::Copy || op == Op::Duplicate || selects(op);
    const bool approximates =
        op == Op::Div || op == Op::Exp || op == Op::Ln || (op >= Op::Reciprocal && op <= Op::Sqrt);
    LaneWork work = {op, to, from, what.mode, dequantises ? to_bits(core.dequant_scale) : what.scalar};
    work.saturates = !only_moves && (later && types(to) & kIntegers ? core.saturate_integers : core.saturate);
    work.flushes = later && approximates && !what.refinement.keeps_subnormals;
    work.scalar_first = what.scalar_first;
    return work;
}

Shape shape_of(Core& core, const Elementwise& what, uint32_t lanes) {
    Shape shape = resolve(core, what.lanes, lanes);
    // Comparisons ignore the mask.
    if (compares(what.op) && what.lanes.form != Lanes::Count) {
        if (!core.mask_counts) shape.repeats = what.lanes.repeats;
        store(shape.mask, leading(lanes));
        store(shape.last_mask, leading(lanes));
    }
    return shape;
}

void find_operands(Core& core, const Elementwise& what, uint32_t lanes, Instruction& in) {
    const Op op = what.op;
    in.dst = operand(core, "dst", what.dst, lanes);
    if (compares(op)) in.dst = {what.dst.ref, 1, kBlock, lanes / 8};
    if (!generates(op)) in.a = operand(core, has_two_sources(what) ? "src0" : "src", what.a, lanes);
    if (has_two_sources(what)) in.b = operand(core, "src1", what.b, lanes);
    if (reads_destination(op)) in.c = in.dst;
    in.scalar_at = what.scalar_at;
    if (in.scalar_at.space != Space::MAX)
        require_place(core, "the scalar", in.scalar_at, Space::UB, size_of(in.work.from));
    if (!selects(op)) return;
    const bool fixed = SELMODE(what.mode) == SELMODE::VSEL_CMPMASK_SPR;
    require_place(core, "selMask", what.selector, Space::UB, kBlock);
    in.c = {what.selector, 1, kBlock, fixed ? 0 : lanes / 8};
    if (op == Op::Selects && what.b.ref.bound == kInRegister) in.scalar_at = what.b.ref;
    in.selector_by_address = !fixed && what.selector.bound == kInRegister;
}

void require_whole_pairs(Core& core, const Instruction& in) {
    if (bits_of(in.work.to) != 4 && bits_of(in.work.from) != 4) return;
    const LaneMask mask = in.shape.of(in.shape.repeats - 1), even = ~LaneMask(0) / 3;
    if ((mask & even) != (mask >> 1 & even))
        refuse(core, "4-bit elements come in pairs, so the count or mask must too");
}

void check_overlaps(Core& core, const Elementwise& what, Instruction& in) {
    const Op op = what.op;
    const bool may_accumulate =
        op <= Op::SubRelu && op != Op::Div && op != Op::And && op != Op::Or && in.work.from != Type::I16;
    const bool widens_in_place = op == Op::Cast && what.lanes.form == Lanes::Count && in.dst.bits > in.a.bits &&
                                 in.shape.repeats > 1 && in.dst.ref.address == in.a.ref.address;
    in.reads_ahead = widens_in_place && tolerate(core, "widens in place, which can give wrong values on a card");
    in.overlaps = check_overlap(core, in, in.a, has_two_sources(what) ? "src0" : "src", in.reads_ahead);
    in.overlaps |= check_overlap(core, in, in.b, "src1", may_accumulate && (!in.b.repeat || !in.dst.repeat));
}

}  // namespace

Ref compare_register() { return {capacity(Space::UB), kInRegister, Space::UB, Type::U8}; }

void copy_masked(Call call, Lanes lanes, Strided dst, Strided src) {
    if (!self().mask_counts) return elementwise(call, {Op::Copy, lanes, dst, src, {}});
    // In counter mode, Copy alone takes the count to be that of each repeat, whose blocks all follow the block stride.
    const uint64_t steps[] = {dst.repeat * kBlock, src.repeat * kBlock};
    dst.repeat = lesser(8 * dst.block, 65535), src.repeat = lesser(8 * src.block, 65535);
    for (int64_t i = 0; i < lanes.repeats; ++i, dst.ref.address += steps[0], src.ref.address += steps[1]) {
        elementwise(call, {Op::Copy, lanes, dst, src, {}});
    }
}

void move_compare_register(Call call, Ref dst, Ref src) {
    Core& core = begin(call);
    if (core.is_cube) return;
    const bool sets = dst.bound == kInRegister;
    require_place(core, sets ? "src" : "dst", sets ? src : dst, Space::UB, kBlock);
    Record& record = describe(core, Kind::Permute, PIPE_V, Type::U8, 1);
    record.add(sets ? src : dst, 0, 16, 1, 0, !sets);
    record.spreads = true;
    issue(core, [=](Core& core, Plane plane) { move(core, plane, dst, 0, src, 0, 16); });
}

void elementwise(Call call, const Elementwise& what) {
    Core& core = begin(call);
    if (core.is_cube) return;
    const Type from = source_type(what);
    require_operand_types(core, what, from);
    const uint32_t widest = greater(bits_of(what.dst.ref.type), bits_of(from)), lanes = lesser(2048 / widest, 128);
    if (widest == 8 && what.lanes.form != Lanes::Count)
        refuse(core, "%s takes only the form with an element count", name_of(from));

    Instruction in = {lane_work(core, what, from), shape_of(core, what, lanes)};
    if (!in.shape.repeats) return;
    find_operands(core, what, lanes, in);
    require_whole_pairs(core, in);

    Record& record = describe(core, Kind::Elementwise, PIPE_V, from, in.shape.repeats);
    record.op = what.op;
    record.extra_steps = what.refinement.extra_steps;
    add_accesses(record, in.dst, in.shape, true);
    for (const Operand* source : {&in.a, &in.b, &in.c}) add_accesses(record, *source, in.shape, false);
    if (what.scalar_at.space != Space::MAX) record.reads(what.scalar_at, 0, size_of(from));
    for (const Access& access : record.accesses) require_inside(core, access);
    check_overlaps(core, what, in);
    issue(core, in);
}

}  // namespace tw
