// DataCopy, DataCopyPad and Fill.
#include "numeric.h"

namespace tw {
namespace {

// A data path between two memories.
struct Path {
    Space from, to;
    pipe_t pipe;
};
constexpr Path kPaths[] = {
    {Space::GM, Space::UB, PIPE_MTE2},   {Space::UB, Space::GM, PIPE_MTE3},    {Space::UB, Space::UB, PIPE_V},
    {Space::UB, Space::L1, PIPE_MTE3},   {Space::GM, Space::L1, PIPE_MTE2},    {Space::L1, Space::GM, PIPE_MTE3},
    {Space::L1, Space::BIAS, PIPE_MTE1}, {Space::L1, Space::FIXBUF, PIPE_FIX},
};

// The unit of DataCopyParams' length and destination gap.
uint64_t unit_of(const Core& core, Ref dst) {
    return dst.space == Space::BIAS ? core.has().bias_unit : dst.space == Space::FIXBUF ? 128 : kBlock;
}

// The path between the operands, or null if it belongs to the other kind of core.
const Path* find_path(Core& core, Ref& dst, Ref src) {
    for (const Path& path : kPaths) {
        if (path.from != src.space || path.to != dst.space) continue;
        const bool hands_off = src.space == Space::UB && dst.space == Space::L1;
        if (hands_off) require_feature(core, core.has().on_chip_transfers, "copy from UB to L1; go through GM");
        if (src.space == Space::L1 && dst.space == Space::GM)
            require_feature(core, core.has().older_cube_paths, "copy from L1 to GM");
        if (!runs_on(core, src.space == Space::GM ? dst.space : src.space)) return nullptr;
        if (hands_off) reach_over(core, dst, 0);
        require_place(core, "src", src, src.space, kBlock);
        require_place(core, "dst", dst, dst.space, dst.space == Space::BIAS ? 64 : unit_of(core, dst));
        return &path;
    }
    refuse(core, "this chip has no such copy from %s to %s", name_of(src.space), name_of(dst.space));
}

// Calls `copy` for each iteration of the loops that SetLoopModePara may have put around copies between GM and UB.
template <class Copy>
void each_loop(Core& core, Ref dst, Ref src, const Copy& copy) {
    const AscendC::LoopModeParams loops = core.copy_loops[src.space == Space::GM];
    if (!loops.loop1Size || core.is_cube || (src.space != Space::GM && dst.space != Space::GM)) return copy(dst, src);
    require_feature(core, core.has().wide_copies, "loop mode");
    for (uint64_t iteration = 0; iteration < uint64_t(loops.loop1Size) * loops.loop2Size; ++iteration) {
        const uint64_t inner = iteration % loops.loop1Size, outer = iteration / loops.loop1Size;
        Ref to = dst, from = src;
        to.address += inner * loops.loop1DstStride + outer * loops.loop2DstStride;
        from.address += inner * loops.loop1SrcStride + outer * loops.loop2SrcStride;
        begin(core.record.call);
        copy(to, from);
    }
}

void issue_bursts(Core& core, pipe_t pipe, Ref dst, Ref src, Bursts bursts) {
    if (!bursts.count || !bursts.bytes) return;
    require_type(core, "src", src.type, ~Types(0) >> (31 - int(Type::E1M2)));
    const bool widens = dst.space == Space::BIAS && dst.type == Type::F32 &&
                        (src.type == Type::F16 || (src.type == Type::BF16 && core.has().wide_copies));
    if (dst.type != src.type && !widens)
        refuse(core, "this copy cannot convert %s to %s", name_of(src.type), name_of(dst.type));
    const uint64_t written = bursts.bytes << widens, to = written + bursts.dst_gap,
                   from = bursts.bytes + bursts.src_gap;
    Record& record = describe(core, Kind::Copy, pipe, src.type, bursts.count, bursts.bytes);
    record.writes(dst, 0, written, bursts.count, to);
    record.reads(src, 0, bursts.bytes, bursts.count, from);
    take_atomic_mode(core, dst);
    if (!bursts.dst_gap && !bursts.src_gap) bursts.bytes *= bursts.count, bursts.count = 1;
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t i = 0; i < bursts.count; ++i) {
            if (!widens) {
                move(core, plane, dst, i * to, src, i * from, bursts.bytes);
                continue;
            }
            uint8_t *out = core.at(plane, dst) + i * to, *in = core.at(plane, src) + i * from;
            if (plane == Plane::Data) widen(src.type, reinterpret_cast<float*>(out), in, bursts.bytes / 2);
            for (uint64_t byte = 0; plane == Plane::Taint && byte < 2 * bursts.bytes; ++byte) out[byte] = in[byte / 2];
        }
    });
}

void copy_padded_in(Core& core, Ref dst, Ref src, const AscendC::DataCopyExtParams& params, Padding padding) {
    const uint32_t width = size_of(src.type);
    const uint64_t count = params.blockCount, bytes = params.blockLen, left = padding.left * width,
                   right = padding.right * width;
    require_range(core, "the left padding in bytes", left, 0, kBlock);
    require_range(core, "the right padding in bytes", right, 0, kBlock);
    if (width == 8 && padding.given && padding.bits) refuse(core, "the padding value of a 64-bit type must be 0");
    if (!padding.given && core.has_copy_pad) padding.given = true, padding.bits = core.copy_pad;
    // Without explicit padding, the rest of the last block is filler, whatever the padding value is. On 3510 the
    // padding value fills it.
    const bool defined = padding.given && (left || right || core.has().wide_copies), compact = padding.compact;
    const uint64_t before = compact ? 0 : left, row = compact ? bytes : round_up(left + bytes + right, kBlock);
    const uint64_t to = compact ? bytes : row + params.dstStride * kBlock, from = bytes + params.srcStride;
    const uint64_t tail = compact ? round_up(count * bytes, kBlock) - count * bytes : 0;
    if (row == bytes && !tail) return issue_bursts(core, PIPE_MTE2, dst, src, {count, bytes, from - bytes, to - row});
    Record& record = describe(core, Kind::Copy, PIPE_MTE2, src.type, count, bytes);
    record.writes(dst, 0, row, count, to);
    record.writes(dst, count * bytes, tail);
    record.reads(src, 0, bytes, count, from);
    record.spreads = !defined;
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t i = 0; i < count; ++i) {
            uint8_t* out = core.at(plane, dst) + i * to;
            load_global(core, plane, out + before, src.address + i * from, bytes);
            uint64_t bits = !defined ? ~uint64_t(0) : plane == Plane::Data ? padding.bits : 0;
            if (plane == Plane::Data && !defined && !left && !right) std::memcpy(&bits, out, width);
            fill_pattern(out, before, bits, width);
            fill_pattern(out + before + bytes, row - before - bytes + (i + 1 == count ? tail : 0), bits, width);
        }
    });
}

// Checks a copy into Nz, and describes what it writes. False if the copy is empty.
// Strips lie a power of two apart, and so do rows. A few rows at a time keep both within the host's cache.
constexpr uint64_t kBand = 8;

// Copies pairs of blocks from kBand rows into their strips, and gives the next strip.
__attribute__((noinline)) uint8_t* copy_band(uint8_t* out, uint64_t step, const uint8_t* in, uint64_t pitch,
                                             uint64_t bytes) {
    for (const uint8_t* end = in + bytes; in < end; in += 2 * kBlock, out += 2 * step) {
        TW_UNROLL(8)
        for (uint64_t row = 0; row < kBand; ++row) {
            __builtin_prefetch(in + (row + 2 * kBand) * pitch, 0, 2);
            std::memcpy(out + row * kBlock, in + row * pitch, kBlock);
        }
        TW_UNROLL(8)
        for (uint64_t row = 0; row < kBand; ++row)
            std::memcpy(out + step + row * kBlock, in + row * pitch + kBlock, kBlock);
    }
    return out;
}

bool describe_nz(Core& core, Ref dst, Ref src, const AscendC::Nd2NzParams& params) {
    const bool wide = core.has().wide_copies;
    const int64_t most_stride = wide ? (int64_t(1) << 40) - 1 : 65535;
    require_type(core, "src", src.type, kUpTo32Bits | kFloat8s | kFloat4s);
    require_range(core, "the number of matrices", params.ndNum, 0, 4095);
    require_range(core, "nValue", params.nValue, 0, 16384);
    require_range(core, "dValue", params.dValue, 0, wide ? 2097151 : 65535);
    if (!params.ndNum || !params.nValue || !params.dValue) return false;
    require_range(core, "srcDValue", params.srcDValue, 1, most_stride);
    require_range(core, "dstNzC0Stride", params.dstNzC0Stride, 1, 16384);
    require_range(core, "dstNzNStride", params.dstNzNStride, 1, 16384);
    const uint64_t width = size_of(src.type), strips = ceil_div(params.dValue * width, kBlock),
                   to = params.dstNzMatrixStride * width;
    const uint64_t strip_step = params.dstNzC0Stride * kBlock, row_step = params.dstNzNStride * kBlock;
    if (params.ndNum > 1)
        require_range(core, "the stride between source matrices", params.srcNdMatrixStride, 0, most_stride);
    if (params.ndNum > 1 && to % kBlock)
        refuse(core, "dstNzMatrixStride is %u elements, which is no whole number of 32-byte blocks",
               params.dstNzMatrixStride);
    Record& record = describe(core, Kind::Nd2Nz, PIPE_MTE2, src.type, params.nValue, params.dValue, params.ndNum);
    const uint64_t reach =
        (params.ndNum - 1) * to + (strips - 1) * strip_step + (params.nValue - 1) * row_step + kBlock;
    require_inside(core, {dst.address, reach, 1, 0, dst.bound, dst.space, true, false});
    for (uint64_t i = 0; i < params.ndNum * strips; ++i)
        record.writes(dst, i / strips * to + i % strips * strip_step, kBlock, params.nValue, row_step);
    return true;
}

// The start, in elements, of the slices' `row`th run along the first dimension; or false if there are fewer.
bool slice_row(const AscendC::SliceInfo* slices, uint32_t rank, uint64_t row, uint64_t& start) {
    start = slices[0].startIndex;
    uint64_t pitch = 1;
    for (uint32_t axis = 1; axis < rank; ++axis) {
        const AscendC::SliceInfo& slice = slices[axis];
        const uint64_t step = slice.stride + uint64_t(1), count = (slice.endIndex - slice.startIndex) / step + 1;
        pitch *= slices[axis - 1].shapeValue;
        start += (slice.startIndex + row % count * step) * pitch;
        row /= count;
    }
    return row == 0;
}

}  // namespace

void take_atomic_mode(Core& core, Ref dst) {
    if (dst.space != Space::GM || core.atomic == Atomic::None) return;
    require_type(core, "the atomic type", core.atomic_type,
                 kFloats | types(Type::I8, Type::I16, Type::I32, Type::BF16));
    if (dst.address % size_of(core.atomic_type)) refuse(core, "an atomic store must be aligned to its elements");
    core.record.atomic = core.atomic, core.record.atomic_type = core.atomic_type;
}

void copy_count(Call call, Ref dst, Ref src, uint32_t count) {
    Core& core = begin(call);
    const Path* path = find_path(core, dst, src);
    if (!path) return;
    const uint64_t bytes = uint64_t(count) * bits_of(src.type) / 8 / kBlock * kBlock;
    issue_bursts(core, path->pipe, dst, src, {1, round_up(bytes, unit_of(core, dst)), 0, 0});
}

void copy_blocks(Call call, Ref dst, Ref src, const AscendC::DataCopyParams& params) {
    Core& core = begin(call);
    const Path* path = find_path(core, dst, src);
    if (!path) return;
    require_range(core, "blockCount", params.blockCount, 0, 4095);
    const uint64_t unit = unit_of(core, dst);
    each_loop(core, dst, src, [&](Ref to, Ref from) {
        issue_bursts(core, path->pipe, to, from,
                     {params.blockCount, params.blockLen * unit, params.srcStride * kBlock, params.dstStride * unit});
    });
}

void copy_padded(Call call, Ref dst, Ref src, const AscendC::DataCopyExtParams& params, Padding padding) {
    Core& core = begin(call);
    const bool inward = src.space == Space::GM, wide = core.has().wide_copies;
    const Space on_chip = inward && wide && dst.space == Space::L1 ? Space::L1 : Space::UB;
    require_place(core, inward ? "dst" : "src", inward ? dst : src, on_chip, kBlock);
    if (!runs_on(core, on_chip)) return;
    if (padding.compact) require_feature(core, wide, "compact padding");
    const int64_t bytes = params.blockLen, most_gap = wide ? (int64_t(1) << 40) - 1 : UINT32_MAX;
    require_range(core, "blockCount", params.blockCount, 0, 4095);
    require_range(core, "blockLen", bytes, 0, 2097151);
    require_range(core, "srcStride", params.srcStride, wide && inward ? -bytes : 0, most_gap);
    require_range(core, "dstStride", params.dstStride, 0, most_gap);
    if (bytes % size_of(src.type))
        refuse(core, "blockLen is %u bytes, which is no whole number of %s", params.blockLen, name_of(src.type));
    if (!params.blockCount || !bytes) return;
    const uint64_t gap = padding.compact ? 0 : round_up(bytes, kBlock) - bytes + params.srcStride * kBlock;
    each_loop(core, dst, src, [&](Ref to, Ref from) {
        if (inward) copy_padded_in(core, to, from, params, padding);
        else
            issue_bursts(core, PIPE_MTE3, to, from,
                         {params.blockCount, params.blockLen, gap, uint64_t(params.dstStride)});
    });
}

void copy_slices(Call call, Ref dst, Ref src, const AscendC::SliceInfo* to, const AscendC::SliceInfo* from,
                 uint32_t rank) {
    require_range(begin(call), "dimValue", rank, 1, AscendC::K_MAX_DIM);
    const uint64_t width = size_of(src.type), bytes = from[0].burstLen * kBlock, gap = from[0].stride * width;
    require_range(begin(call), "burstLen", from[0].burstLen, 1, 65535);
    const uint64_t count = ((from[0].endIndex - from[0].startIndex + 1) * width + gap) / (bytes + gap);
    for (uint64_t row = 0, dst_start, src_start;
         slice_row(from, rank, row, src_start) && slice_row(to, rank, row, dst_start); ++row) {
        Core& core = begin(call);
        Ref dst_row = dst, src_row = src;
        dst_row.address += dst_start * width, src_row.address += src_start * width;
        if (const Path* path = find_path(core, dst_row, src_row))
            issue_bursts(core, path->pipe, dst_row, src_row, {count, bytes, gap, to[0].stride * width});
    }
}

void copy_nd2nz(Call call, Ref dst, Ref src, const AscendC::Nd2NzParams& params) {
    Core& core = begin(call);
    if (!find_path(core, dst, src) || !describe_nz(core, dst, src, params)) return;
    const uint64_t width = size_of(src.type), rows = params.nValue, bytes = params.dValue * width,
                   pitch = params.srcDValue * width;
    const uint64_t strip_step = params.dstNzC0Stride * kBlock, row_step = params.dstNzNStride * kBlock;
    const uint64_t matrices = params.ndNum, to = params.dstNzMatrixStride * width,
                   from = params.srcNdMatrixStride * width;
    for (uint64_t matrix = 0; matrix < matrices; ++matrix) core.record.reads(src, matrix * from, bytes, rows, pitch);
    issue(core, [=](Core& core, Plane plane) {
        uint8_t* taint = plane == Plane::Taint ? scratch(core, kBand * bytes) : nullptr;
        const uint64_t length = bytes, step = strip_step, down = row_step, apart = taint ? bytes : pitch;
        for (uint64_t matrix = 0; matrix < matrices; ++matrix) {
            for (uint64_t top = 0; top < rows; top += kBand) {
                const uint64_t address = src.address + matrix * from + top * pitch, band = lesser(rows - top, kBand);
                for (uint64_t row = 0; taint && row < band; ++row)
                    load_global(core, plane, taint + row * length, address + row * pitch, length);
                const uint8_t* in = taint ? taint : reinterpret_cast<const uint8_t*>(address);
                uint8_t* out = core.at(plane, dst) + matrix * to + top * down;
                uint64_t done = 0;
                if (band == kBand && down == kBlock) {
                    done = length / (2 * kBlock) * (2 * kBlock);
                    out = copy_band(out, step, in, apart, done);
                }
                for (; done + kBlock <= length; done += kBlock, out += step) {
                    for (uint64_t row = 0; row < band; ++row)
                        std::memcpy(out + row * down, in + row * apart + done, kBlock);
                }
                for (uint64_t row = 0; done < length && row < band; ++row)
                    std::memcpy(std::memset(out + row * down, 0, kBlock), in + row * apart + done, length - done);
            }
        }
    });
}

void copy_dn2nz(Call call, Ref dst, Ref src, const AscendC::Dn2NzParams& p) {
    Core& core = begin(call);
    require_feature(core, core.has().wide_copies, "copy from column-major to Nz");
    require_place(core, "dst", dst, Space::L1, kBlock);
    const AscendC::Nd2NzParams shape = {p.dnNum,     p.nValue,        p.dValue,       p.srcDnMatrixStride,
                                        p.srcDValue, p.dstNzC0Stride, p.dstNzNStride, p.dstNzMatrixStride};
    if (!core.is_cube || !describe_nz(core, dst, src, shape)) return;
    const uint64_t width = size_of(src.type), c0 = kBlock / width, bytes = p.nValue * width;
    for (uint64_t matrix = 0; matrix < p.dnNum; ++matrix)
        core.record.reads(src, matrix * p.srcDnMatrixStride * width, bytes, p.dValue, p.srcDValue * width);
    issue(core, [=](Core& core, Plane plane) {
        uint8_t* column = scratch(core, bytes);
        for (uint64_t matrix = 0; matrix < p.dnNum; ++matrix) {
            for (uint64_t d = 0; d < round_up(p.dValue, c0); ++d) {
                if (d < p.dValue)
                    load_global(core, plane, column,
                                src.address + (matrix * p.srcDnMatrixStride + d * p.srcDValue) * width, bytes);
                else std::memset(column, 0, bytes);
                uint8_t* out = core.at(plane, dst) + (matrix * p.dstNzMatrixStride + d % c0) * width +
                               d / c0 * p.dstNzC0Stride * kBlock;
                for (uint64_t n = 0; n < p.nValue; ++n)
                    std::memcpy(out + n * p.dstNzNStride * kBlock, column + n * width, width);
            }
        }
    });
}

void copy_axes(Call call, Ref dst, Ref src, const Axis* given, int rank, bool nearest, uint64_t bits) {
    Core& core = begin(call);
    require_feature(core, core.has().wide_copies, "multi-dimensional copy");
    require_place(core, "dst", dst, Space::UB, kBlock);
    if (core.is_cube) return;
    struct Place {
        uint64_t to = 0, from = 0;
        bool is_padding = false;
    };
    Axis axes[5];
    uint64_t count = 1;
    for (int i = 0; i < rank; ++i) {
        axes[i] = given[i];
        if (!axes[i].size) return;
        count *= axes[i].left + axes[i].size + axes[i].right;
        require_range(core, "the number of elements", count, 0, core.capacities[int(Space::UB)]);
    }
    const uint64_t width = size_of(src.type), row = axes[0].left + axes[0].size + axes[0].right;
    const auto place_of = [=](uint64_t element) {
        Place place;
        for (int i = 0; i < rank; ++i) {
            const Axis& axis = axes[i];
            const uint64_t extent = axis.left + axis.size + axis.right, index = element % extent;
            const uint64_t source = lesser(greater(index, axis.left) - axis.left, axis.size - 1);
            place.to += index * axis.dst_stride * width, place.from += source * axis.src_stride * width;
            place.is_padding |= source + axis.left != index;
            element /= extent;
        }
        return place;
    };
    Record& record = describe(core, Kind::Copy, PIPE_MTE2, src.type, count / row, row * width);
    for (uint64_t first = 0; first < count; first += row)
        record.writes(dst, place_of(first).to, width, row, axes[0].dst_stride * width);
    for (uint64_t first = 0; first < count; first += row)
        record.reads(src, place_of(first).from, width, axes[0].size, axes[0].src_stride * width);
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t element = 0; element < count; ++element) {
            const Place place = place_of(element);
            if (nearest || !place.is_padding) move(core, plane, dst, place.to, src, place.from, width);
            else fill_pattern(core.at(plane, dst) + place.to, width, plane == Plane::Data ? bits : 0, width);
        }
    });
}

void copy_nz2nd(Call call, Ref dst, Ref src, const AscendC::Nz2NdParamsFull& params) {
    Core& core = begin(call);
    require_place(core, "src", src, Space::UB, kBlock);
    if (core.is_cube || !params.ndNum) return;
    require_type(core, "src", src.type, k16And32Bits);
    require_range(core, "ndNum", params.ndNum, 0, 4095);
    require_range(core, "nValue", params.nValue, 1, 8192);
    require_range(core, "dValue", params.dValue, 1, 8192);
    require_range(core, "dstDStride", params.dstDStride, 16, 65535);
    if (params.dValue % 16) refuse(core, "dValue is %u, but must be a multiple of 16", params.dValue);
    const uint64_t width = size_of(src.type);
    for (uint64_t matrix = 0; matrix < params.ndNum; ++matrix) {
        for (uint64_t strip = 0; strip < params.dValue / 16u; ++strip) {
            Ref to = dst, from = src;
            to.address += (matrix * params.dstNdMatrixStride + strip * 16) * width;
            from.address += (matrix * params.srcNdMatrixStride * 256 + strip * params.srcNStride * 16) * width;
            issue_bursts(begin(call), PIPE_MTE3, to, from,
                         {params.nValue, 16 * width, 0, (params.dstDStride - 16) * width});
        }
    }
}

void fill(Call call, Ref dst, uint32_t repeats, uint32_t blocks, uint32_t gap, uint64_t bits) {
    Core& core = begin(call);
    const bool in_l0 = dst.space == Space::L0A || dst.space == Space::L0B;
    const uint64_t unit = in_l0 ? kFractal : kBlock, bytes = blocks * unit, step = bytes + gap * unit;
    if (in_l0) require_feature(core, core.has().older_cube_paths, "Fill of L0A or L0B; fill L1 and load that");
    require_place(core, "dst", dst, in_l0 ? dst.space : Space::L1, unit);
    if (!core.is_cube) return;
    require_type(core, "dst", dst.type, k16And32Bits);
    require_range(core, "repeatTimes", repeats, 0, 32767);
    require_range(core, "blockNum", blocks, 0, 32767);
    require_range(core, "dstGap", gap, 0, 32767);
    if (!repeats || !blocks) return;
    describe(core, Kind::Fill, in_l0 ? PIPE_MTE1 : PIPE_MTE2, dst.type, repeats, bytes)
        .writes(dst, 0, bytes, repeats, step);
    issue(core, [=](Core& core, Plane) {
        for (uint64_t i = 0; i < repeats; ++i) fill_pattern(core.data(dst) + i * step, bytes, bits, size_of(dst.type));
    });
}

// The library call stages its value through UB that the kernel has not taken, and waits for the copies to finish.
void fill_global(Call call, Ref dst, uint64_t count, uint64_t bits) {
    Core& core = begin(call);
    const uint64_t bytes = count * size_of(dst.type);
    if (core.is_cube || !bytes) return;
    describe(core, Kind::Copy, PIPE_MTE3, dst.type, 1, bytes).writes(dst, 0, bytes);
    issue(core, [=](Core& core, Plane) {
        uint8_t values[4096];
        fill_pattern(values, sizeof values, bits, size_of(dst.type));
        for (uint64_t done = 0; done < bytes; done += sizeof values)
            store_global(core, dst.address + done, values, nullptr, lesser(bytes - done, sizeof values));
    });
    barrier(call, PIPE_ALL);
}

}  // namespace tw
