// Fixpipe: from the Nz accumulator to GM, L1 or UB, with conversion, ReLU and a change of layout on the way.
#include "numeric.h"

namespace tw {
namespace {

constexpr uint64_t kRow = 64;  // bytes in a row of an accumulator's fractal

struct Conversion {
    QuantMode_t mode;
    const char* name;
    Types from, to;
};
constexpr Types kBytes = types(Type::I8, Type::U8);
constexpr Conversion kConversions[] = {
    {NoQuant, "NoQuant", types(Type::F32, Type::I32), 0},
    {F322F16, "F322F16", types(Type::F32), types(Type::F16)},
    {F322BF16, "F322BF16", types(Type::F32), types(Type::BF16)},
    {DEQF16, "DEQF16", types(Type::I32), types(Type::F16)},
    {VDEQF16, "VDEQF16", types(Type::I32), types(Type::F16)},
    {QF322B8_PRE, "QF322B8_PRE", types(Type::F32), kBytes},
    {VQF322B8_PRE, "VQF322B8_PRE", types(Type::F32), kBytes},
    {REQ8, "REQ8", types(Type::I32), kBytes},
    {VREQ8, "VREQ8", types(Type::I32), kBytes},
    {QF322FP8_PRE, "QF322FP8_PRE", types(Type::F32), types(Type::E4M3)},
    {VQF322FP8_PRE, "VQF322FP8_PRE", types(Type::F32), types(Type::E4M3)},
    {QF322HIF8_PRE, "QF322HIF8_PRE", types(Type::F32), types(Type::HiF8)},
    {VQF322HIF8_PRE, "VQF322HIF8_PRE", types(Type::F32), types(Type::HiF8)},
    {QS322BF16_PRE, "QS322BF16_PRE", types(Type::I32), types(Type::BF16)},
    {VQS322BF16_PRE, "VQS322BF16_PRE", types(Type::I32), types(Type::BF16)},
    {QF322F16_PRE, "QF322F16_PRE", types(Type::F32), types(Type::F16)},
    {VQF322F16_PRE, "VQF322F16_PRE", types(Type::F32), types(Type::F16)},
    {QF322BF16_PRE, "QF322BF16_PRE", types(Type::F32), types(Type::BF16)},
    {VQF322BF16_PRE, "VQF322BF16_PRE", types(Type::F32), types(Type::BF16)},
    {QF322F32_PRE, "QF322F32_PRE", types(Type::F32), types(Type::F32)},
    {VQF322F32_PRE, "VQF322F32_PRE", types(Type::F32), types(Type::F32)},
};

// `config` holds the scale, of which only 19 bits count, then a shift and whether to use it, an offset and a sign.
void quantise(Type from, Type to, uint8_t* out, const uint8_t* in, uint64_t config, bool relu) {
    int32_t whole = load<int32_t>(in);
    if (config >> 36 & 1) whole = lesser(greater(whole >> ((config >> 32 & 15) + 1), -32768), 32767);
    float value = from == Type::I32 ? float(whole) : load<float>(in);
    value = relu && value < 0 ? 0 : value * bit_cast<float>(uint32_t(config & 0xffffe000));
    if (!(types(to) & kBytes))
        return narrow(to, out, &value, 1, to == Type::HiF8 ? RoundMode::CAST_ROUND : RoundMode::CAST_RINT);
    const int offset = int64_t(config << 18) >> 55;
    const float shifted = lesser(greater(__builtin_rintf(value), -256.0f), 255.0f) + offset;
    *out = config >> 46 & 1 ? uint8_t(to_integer<int8_t>(shifted)) : to_integer<uint8_t>(shifted);
}

// The output is a series of runs: a row each for ND, a column each for DN, and a strip of fractals each for NZ.
struct Drain {
    Ref dst, src, scales;
    AscendC::FixpipeParamsV220 params;
    Placement to;
    bool per_column, saturates;
    uint64_t strip_width;  // columns in a run, except for ND

    bool row_major() const { return to.layout == AscendC::CO2Layout::ROW_MAJOR; }
    uint64_t width() const { return size_of(dst.type); }
    uint64_t runs() const { return row_major() ? params.mSize : ceil_div(params.nSize, strip_width); }
    uint64_t columns(uint64_t run) const {
        return row_major() ? params.nSize : lesser(strip_width, params.nSize - run * strip_width);
    }
    uint64_t count(uint64_t run) const { return columns(run) * (row_major() ? 1 : params.mSize); }

    void describe_writes(Record& record) const {
        const uint64_t last = runs() - 1, full = count(last) == count(0) ? last + 1 : last;
        for (uint64_t matrix = 0; matrix < to.matrices; ++matrix) {
            const uint64_t start = matrix * to.dst_matrix_elements * width();
            record.writes(dst, start, count(0) * width(), full, to.step_bytes);
            record.writes(dst, start + last * to.step_bytes, count(last) * width(), last + 1 - full);
        }
    }

    void gather(uint8_t* out, const uint8_t* matrix, uint64_t run) const {
        const uint64_t first = row_major() ? 0 : run * strip_width, length = columns(run),
                       pitch = params.srcStride * kRow;
        for (uint64_t row = row_major() ? run : 0, end = row_major() ? run + 1 : params.mSize; row < end;
             ++row, out += 4 * length) {
            const uint8_t* in = matrix + first / 16 * pitch + row * to.src_row_stride * kRow + first % 16 * 4;
            uint64_t done = 0;
            for (; done + 16 <= length; done += 16, in += pitch) std::memcpy(out + 4 * done, in, kRow);
            if (done < length) std::memcpy(out + 4 * done, in, 4 * (length - done));
        }
    }
    uint64_t scale_at(uint64_t run, uint64_t i) const {
        return 8 * (row_major() ? i : run * strip_width + i % columns(run));
    }

    // These two turn a gathered run, in place, into what is stored.
    void convert(uint8_t* values, const uint8_t* configs, uint64_t run) const {
        const uint64_t length = count(run);
        if (params.quantPre >= DEQF16) {
            for (uint64_t i = 0; i < length; ++i) {
                const uint64_t config = per_column ? load<uint64_t>(configs + scale_at(run, i)) : params.deqScalar;
                quantise(src.type, dst.type, values + i * width(), values + 4 * i, config, params.reluEn);
            }
        } else {
            auto* reals = reinterpret_cast<float*>(values);
            auto* wholes = reinterpret_cast<int32_t*>(values);
            for (uint64_t i = 0; params.reluEn && src.type == Type::F32 && i < length; ++i)
                reals[i] = maximum(reals[i], 0.0f);
            for (uint64_t i = 0; params.reluEn && src.type == Type::I32 && i < length; ++i)
                wholes[i] = maximum(wholes[i], 0);
            if (params.quantPre != NoQuant) narrow(dst.type, values, reals, length);
        }
        if (saturates) saturate(dst.type, values, length);
    }
    void convert_taint(uint8_t* taint, const uint8_t* of_configs, uint64_t run) const {
        for (uint64_t i = 0; width() < 4 && i < count(run); ++i) {
            const uint8_t of_scale = per_column ? worst(of_configs + scale_at(run, i), 8) : 0;
            taint[i * width()] = taint[(i + 1) * width() - 1] = greater(taint[4 * i], of_scale);
        }
    }

    void operator()(Core& core, Plane plane) const {
        const bool global = dst.space == Space::GM;
        if (global && plane == Plane::Taint) return;
        const uint64_t room = round_up(4 * count(0), 64);
        const uint64_t config_bytes = per_column ? 8 * params.nSize : 0;
        uint8_t *values = scratch(core, 2 * (room + config_bytes)), *taint = tainted(core) ? values + room : nullptr;
        // The scales are taken into the Fixpipe buffer first, so the result may overwrite them.
        uint8_t *configs = values + 2 * room, *of_configs = configs + config_bytes;
        if (per_column) std::memcpy(configs, core.data(scales), config_bytes);
        if (per_column && taint) std::memcpy(of_configs, core.at(Plane::Taint, scales), config_bytes);
        for (uint64_t matrix = 0; matrix < to.matrices; ++matrix) {
            const uint64_t from = matrix * to.src_matrix_bytes;
            for (uint64_t run = 0; run < runs(); ++run) {
                const uint64_t at = matrix * to.dst_matrix_elements * width() + run * to.step_bytes,
                               bytes = count(run) * width();
                if (plane == Plane::Data) gather(values, core.data(src) + from, run), convert(values, configs, run);
                if (taint) gather(taint, core.at(Plane::Taint, src) + from, run), convert_taint(taint, of_configs, run);
                if (global) store_global(core, dst.address + at, values, taint, bytes);
                else std::memcpy(core.at(plane, dst) + at, plane == Plane::Data ? values : taint, bytes);
            }
        }
    }
};

using AscendC::CO2Layout;
using AscendC::FixpipeParamsV220;

void require_path(Core& core, Ref dst, Ref src, CO2Layout layout) {
    const bool to_ub = dst.space == Space::UB;
    require_place(core, "src", src, Space::L0C, kRow);
    if (to_ub) require_feature(core, core.has().on_chip_transfers, "path from L0C to UB; go through GM");
    if (layout != CO2Layout::NZ && layout != CO2Layout::ROW_MAJOR)
        require_feature(core, core.has().wide_copies, "column-major Fixpipe");
    if (dst.space != Space::GM) require_place(core, "dst", dst, to_ub ? Space::UB : Space::L1, kBlock);
}

void require_conversion(Core& core, Type to, Type from, QuantMode_t mode) {
    require_range(core, "quantPre", mode, NoQuant, core.has().small_floats ? VQF322F32_PRE : VREQ8);
    const Conversion& conversion = kConversions[mode];
    const Types results = conversion.to ? conversion.to : types(from);
    if (!(conversion.from & types(from)) || !(results & types(to)))
        refuse(core, "quantPre is %s, which does not turn %s into %s", conversion.name, name_of(from), name_of(to));
}

// Tells whether there is anything to write.
bool require_sizes(Core& core, Type to, const FixpipeParamsV220& params, const Placement& placement) {
    const bool nz = placement.layout == CO2Layout::NZ;
    const bool narrow_rows = placement.layout == CO2Layout::ROW_MAJOR && !core.has().wide_copies;
    require_range(core, "nSize", params.nSize, 0, 4095);
    require_range(core, "mSize", params.mSize, 0, narrow_rows ? 8192 : 65535);
    if (params.unitFlag) require_range(core, "unitFlag, if it is not 0,", params.unitFlag, 2, 3);
    if (!params.nSize || !params.mSize || (!nz && !placement.matrices)) return false;
    require_range(core, "dstStride", params.dstStride, 1, UINT32_MAX);
    require_range(core, "srcNzC0Stride", placement.src_row_stride, 1, 65535);
    if (narrow_rows && params.ndNum > 1) require_range(core, "srcNdStride", params.srcNdStride, 0, 512);
    if (params.isChannelSplit && (!nz || to != Type::F32)) refuse(core, "channel splitting needs float output in NZ");
    const unsigned multiple = params.isChannelSplit ? 8 : 16;
    if (nz && params.nSize % multiple)
        refuse(core, "nSize is %u, but NZ output needs a multiple of %u", params.nSize, multiple);
    return true;
}

Drain whole_drain(Core& core, Ref dst, Ref src, Ref scales, const FixpipeParamsV220& params,
                  const Placement& placement) {
    const bool nz = placement.layout == CO2Layout::NZ;
    const bool per_column = params.quantPre >= DEQF16 && (params.quantPre - DEQF16) % 2;
    if (per_column)
        require_place(core, "the tensor of scales", scales, scales.space == Space::FIXBUF ? Space::FIXBUF : Space::L1,
                      kBlock);
    const uint64_t strip_width = !nz ? 1 : size_of(dst.type) == 1 ? 32 : params.isChannelSplit ? 8 : 16;
    Drain drain = {dst, src, scales, params, placement, per_column, core.saturate, strip_width};
    if (nz) drain.to.matrices = 1;
    return drain;
}

// Leaves the first Vector core's half in `drain`, and gives the second's.
Drain halve(Core& core, Drain& drain) {
    FixpipeParamsV220& params = drain.params;
    const bool along_m = drain.to.halving == 1;
    require_range(core, "dualDstCtl", drain.to.halving, 0, 2);
    if (params.quantPre != NoQuant || params.reluEn || !(drain.to.layout == CO2Layout::NZ || drain.row_major()))
        refuse(core, "halving between the Vector cores takes no conversion, no ReLU and no column-major output");
    if (along_m ? params.mSize % 2 : params.nSize % 32)
        refuse(core, "halving needs an even mSize, or an nSize that is a multiple of 32");
    (along_m ? params.mSize : params.nSize) /= 2;
    Drain second = drain;
    reach_over(core, drain.dst, 1);
    reach_over(core, second.dst, 2);
    second.src.address += along_m ? params.mSize * kRow : params.nSize / 16 * (params.srcStride * kRow);
    return second;
}

void require_runs(Core& core, const Drain& drain) {
    const uint64_t run_bytes = drain.count(0) * drain.width(), step = drain.to.step_bytes;
    if (drain.dst.space == Space::UB && drain.to.layout != CO2Layout::NZ && (run_bytes % kBlock || step % kBlock))
        refuse(core, "rows written to UB, and their stride, must be whole 32-byte blocks");
    if (drain.runs() > 1 && step < run_bytes)
        refuse(core, "dstStride is %u, so the rows that it writes overlap, in no defined order",
               drain.params.dstStride);
}

void describe_reads(Record& record, Ref src, const FixpipeParamsV220& params, const Placement& to) {
    const uint64_t strips = params.nSize / 16, pitch = params.srcStride * kRow, row_step = to.src_row_stride * kRow;
    for (uint64_t matrix = 0; matrix < to.matrices; ++matrix) {
        const uint64_t from = matrix * to.src_matrix_bytes;
        record.reads(src, from, (params.mSize - 1) * row_step + kRow, strips, pitch);
        record.reads(src, from + strips * pitch, params.nSize % 16 * 4, params.mSize, row_step);
    }
}

}  // namespace

void fixpipe(Call call, Ref dst, Ref src, Ref scales, const FixpipeParamsV220& params, const Placement& placement) {
    Core& core = begin(call);
    if (!core.is_cube) return;
    require_path(core, dst, src, placement.layout);
    require_conversion(core, dst.type, src.type, params.quantPre);
    if (!require_sizes(core, dst.type, params, placement)) return;

    Drain first = whole_drain(core, dst, src, scales, params, placement);
    const bool to_ub = dst.space == Space::UB, halves = to_ub && placement.halving;
    if (to_ub && !halves) reach_over(core, first.dst, 1 + placement.sub_block);
    const Drain second = halves ? halve(core, first) : first;
    require_runs(core, first);

    Record& record = describe(core, Kind::Fixpipe, PIPE_FIX, src.type, params.mSize, params.nSize, first.to.matrices);
    record.mode = params.unitFlag;
    take_atomic_mode(core, dst);
    first.describe_writes(record);
    if (halves) second.describe_writes(record);
    describe_reads(record, src, params, first.to);
    if (first.per_column) record.reads(scales, 0, params.nSize * 8);
    issue(core, [=](Core& core, Plane plane) {
        first(core, plane);
        if (halves) second(core, plane);
    });
}

}  // namespace tw
