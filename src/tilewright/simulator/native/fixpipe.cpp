// Fixpipe: from the Nz accumulator to GM or L1, with conversion, ReLU and a change of layout on the way.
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
};

// `config` holds the scale, of which only 19 bits count, then a shift and whether to use it, an offset and a sign.
void quantise(Type from, Type to, uint8_t* out, const uint8_t* in, uint64_t config, bool relu) {
    int32_t whole = load<int32_t>(in);
    if (config >> 36 & 1) whole = lesser(greater(whole >> ((config >> 32 & 15) + 1), -32768), 32767);
    float value = from == Type::I32 ? float(whole) : load<float>(in);
    value = relu && value < 0 ? 0 : value * bit_cast<float>(uint32_t(config & 0xffffe000));
    if (to == Type::F16) return store(out, half(value));
    const int offset = int64_t(config << 18) >> 55;
    const float shifted = lesser(greater(__builtin_rintf(value), -256.0f), 255.0f) + offset;
    *out = config >> 46 & 1 ? uint8_t(to_integer<int8_t>(shifted)) : to_integer<uint8_t>(shifted);
}

// The output is a series of runs: a row each for ND, and a strip of fractals each for NZ.
struct Drain {
    Ref dst, src, scales;
    AscendC::FixpipeParamsV220 params;
    bool row_major, per_column, saturates;
    uint64_t strip_width;  // columns in a strip of the output

    uint64_t width() const { return size_of(dst.type); }
    uint64_t matrices() const { return row_major ? params.ndNum : 1; }
    uint64_t runs() const { return row_major ? params.mSize : ceil_div(params.nSize, strip_width); }
    uint64_t step() const { return params.dstStride * (row_major ? width() : kBlock); }
    uint64_t columns(uint64_t run) const {
        return row_major ? params.nSize : lesser(strip_width, params.nSize - run * strip_width);
    }
    uint64_t count(uint64_t run) const { return columns(run) * (row_major ? 1 : params.mSize); }

    void gather(uint8_t* out, const uint8_t* matrix, uint64_t run) const {
        const uint64_t first = row_major ? 0 : run * strip_width, length = columns(run),
                       pitch = params.srcStride * kRow;
        for (uint64_t row = row_major ? run : 0, end = row_major ? run + 1 : params.mSize; row < end;
             ++row, out += 4 * length) {
            const uint8_t* in = matrix + first / 16 * pitch + row * kRow + first % 16 * 4;
            uint64_t done = 0;
            for (; done + 16 <= length; done += 16, in += pitch) std::memcpy(out + 4 * done, in, kRow);
            if (done < length) std::memcpy(out + 4 * done, in, 4 * (length - done));
        }
    }
    uint64_t scale_at(uint64_t run, uint64_t i) const {
        return 8 * (row_major ? i : run * strip_width + i % columns(run));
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
        for (uint64_t matrix = 0; matrix < matrices(); ++matrix) {
            const uint64_t from = matrix * params.srcNdStride * 16 * kRow;
            for (uint64_t run = 0; run < runs(); ++run) {
                const uint64_t to = matrix * params.dstNdStride * width() + run * step(), bytes = count(run) * width();
                if (plane == Plane::Data) gather(values, core.data(src) + from, run), convert(values, configs, run);
                if (taint) gather(taint, core.at(Plane::Taint, src) + from, run), convert_taint(taint, of_configs, run);
                if (global) store_global(core, dst.address + to, values, taint, bytes);
                else std::memcpy(core.at(plane, dst) + to, plane == Plane::Data ? values : taint, bytes);
            }
        }
    }
};

}  // namespace

void fixpipe(Call call, Ref dst, Ref src, Ref scales, const AscendC::FixpipeParamsV220& params, bool row_major) {
    Core& core = begin(call);
    if (!core.is_cube) return;
    require_place(core, "src", src, Space::L0C, kRow);
    if (dst.space == Space::UB) refuse(core, "this chip has no path from L0C to UB; go through GM");
    if (dst.space != Space::GM) require_place(core, "dst", dst, Space::L1, kBlock);
    require_range(core, "quantPre", params.quantPre, NoQuant, VREQ8);
    const Conversion& conversion = kConversions[params.quantPre];
    if (!(conversion.from & types(src.type)) ||
        !((conversion.to ? conversion.to : types(src.type)) & types(dst.type))) {
        refuse(core, "quantPre is %s, which does not turn %s into %s", conversion.name, name_of(src.type),
               name_of(dst.type));
    }
    require_range(core, "nSize", params.nSize, 0, 4095);
    require_range(core, "mSize", params.mSize, 0, row_major ? 8192 : 65535);
    if (params.unitFlag) require_range(core, "unitFlag, if it is not 0,", params.unitFlag, 2, 3);
    if (!params.nSize || !params.mSize || (row_major && !params.ndNum)) return;
    require_range(core, "dstStride", params.dstStride, 1, UINT32_MAX);
    if (row_major && params.ndNum > 1) require_range(core, "srcNdStride", params.srcNdStride, 0, 512);
    if (params.isChannelSplit && (row_major || dst.type != Type::F32))
        refuse(core, "channel splitting needs float output in NZ");
    const uint64_t multiple = params.isChannelSplit ? 8 : 16;
    if (!row_major && params.nSize % multiple)
        refuse(core, "nSize is %u, but NZ output needs a multiple of %llu", params.nSize, (unsigned long long)multiple);

    const bool per_column = params.quantPre == VDEQF16 || params.quantPre == VQF322B8_PRE || params.quantPre == VREQ8;
    if (per_column)
        require_place(core, "the tensor of scales", scales, scales.space == Space::FIXBUF ? Space::FIXBUF : Space::L1,
                      kBlock);
    const Drain drain = {dst,       src,        scales,        params,
                         row_major, per_column, core.saturate, size_of(dst.type) == 1 ? 32 : multiple};
    const uint64_t last = drain.runs() - 1, bytes = drain.count(0) * drain.width(), strips = params.nSize / 16,
                   pitch = params.srcStride * kRow;
    if (last && drain.step() < bytes)
        refuse(core, "dstStride is %u, so the rows that it writes overlap, in no defined order", params.dstStride);
    Record& record = describe(core, Kind::Fixpipe, PIPE_FIX, src.type, params.mSize, params.nSize, drain.matrices());
    record.mode = params.unitFlag;
    take_atomic_mode(core, dst);
    for (uint64_t matrix = 0; matrix < drain.matrices(); ++matrix) {
        const uint64_t to = matrix * params.dstNdStride * drain.width(),
                       full = drain.count(last) == drain.count(0) ? last + 1 : last;
        record.writes(dst, to, bytes, full, drain.step());
        record.writes(dst, to + last * drain.step(), drain.count(last) * drain.width(), last + 1 - full);
    }
    for (uint64_t matrix = 0; matrix < drain.matrices(); ++matrix) {
        const uint64_t from = matrix * params.srcNdStride * 16 * kRow;
        record.reads(src, from, params.mSize * kRow, strips, pitch);
        record.reads(src, from + strips * pitch, params.nSize % 16 * 4, params.mSize, kRow);
    }
    if (per_column) record.reads(scales, 0, params.nSize * 8);
    issue(core, drain);
}

}  // namespace tw
