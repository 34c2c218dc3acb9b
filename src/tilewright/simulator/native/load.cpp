// Loading fractals into L0A and L0B. A fractal is 16 rows of 32 bytes.
#include "numeric.h"

namespace tw {
namespace {

// Checks the usual path, and tells whether this core runs the load.
bool loads_l0(Core& core, Ref dst, Ref src, Types allowed) {
    require_place(core, "src", src, Space::L1, kBlock);
    require_place(core, "dst", dst, dst.space == Space::L0B ? Space::L0B : Space::L0A, kFractal);
    require_type(core, "src", src.type, allowed);
    return core.is_cube;
}

// The source of a load that steps forwards or backwards by `step` bytes.
void reads_steps(Record& record, Ref src, int64_t start, int64_t step, uint64_t count, uint64_t bytes) {
    record.reads(src, step < 0 ? start + step * int64_t(count - 1) : start, bytes, count, step < 0 ? -step : step);
}

// Transposes the square that `from` holds in consecutive fractals, into fractals `step` bytes apart.
void transpose_square(uint32_t bits, uint8_t* to, uint64_t step, const uint8_t* from) {
    if (bits == 16) return transpose_16bit(to, kBlock, from, kBlock);
    if (bits == 32) {
        for (int quarter = 0; quarter < 4; ++quarter) {
            const int down = quarter / 2, across = quarter % 2;
            transpose_32bit(to + down * step + across * 8 * kBlock, kBlock,
                            from + across * kFractal + down * 8 * kBlock, kBlock, 8, 8);
        }
        return;
    }
    for (uint64_t row = 0; row < 256 / bits; ++row) {
        uint8_t* out = to + row / 16 * step + row % 16 * kBlock;
        const auto nibble = [&](uint64_t column) { return from[column * kBlock + row / 2] >> row % 2 * 4 & 15; };
        for (uint64_t byte = 0; byte < kBlock; ++byte)
            out[byte] = bits == 8 ? from[byte * kBlock + row] : nibble(2 * byte) | nibble(2 * byte + 1) << 4;
    }
}

// The matrix that a convolution's windows make of a feature map: a row for each window, and a 32-byte block of columns
// for each group of channels and each point of the filter. With a 1 x 1 filter it is just an Nz matrix.
struct Windows {
    FeatureMap map;
    int64_t stride_w, stride_h, filter_w, filter_h, dilation_w, dilation_h, across, down;
    uint64_t pad, width;
    uint64_t start, boundary;  // in L1; reading wraps to L1's first byte at a boundary that is not 0

    bool plain() const {
        return !boundary && filter_w * filter_h * stride_w * stride_h == 1 && !load<uint32_t>(map.pads);
    }
    uint64_t plane_bytes() const { return uint64_t(map.height) * map.width * kBlock; }

    // The offset in the feature map of a block of the matrix, or -1 if it is padding.
    int64_t offset(int64_t row, int64_t block) const {
        const int64_t point = block % (filter_w * filter_h);
        const int64_t y = row / across * stride_h + point / filter_w * dilation_h - map.pads[2];
        const int64_t x = row % across * stride_w + point % filter_w * dilation_w - map.pads[0];
        if (y < 0 || y >= map.height || x < 0 || x >= map.width) return -1;
        return block / (filter_w * filter_h) * plane_bytes() + (y * map.width + x) * kBlock;
    }

    // Up to 16 rows of one block of columns, in `source` if they lie there as a fractal, and otherwise put into
    // `staging`.
    const uint8_t* fractal(Plane plane, const uint8_t* source, uint64_t row, uint64_t rows, uint64_t block,
                           uint8_t* staging) const {
        if (rows == 16 && plain()) return source + block * plane_bytes() + row * kBlock;
        std::memset(staging, kPristine, kFractal);
        for (uint64_t i = 0; i < rows; ++i) {
            const int64_t at = offset(row + i, block);
            if (at >= 0)
                std::memcpy(staging + i * kBlock, boundary ? source - start + (start + at) % boundary : source + at,
                            kBlock);
            else fill_pattern(staging + i * kBlock, kBlock, plane == Plane::Data ? pad : 0, width);
        }
        return staging;
    }
};

Windows windows_of(Core& core, Ref src, const AscendC::LoadData3DParamsV2Pro& params) {
    const auto field = [&](int index) { return int64_t(params.filterConfig >> 8 * index & 255); };
    Windows w = {core.feature_maps[params.fMatrixCtrl],
                 field(0),
                 field(1),
                 field(2) + 256 * params.filterSizeW,
                 field(3) + 256 * params.filterSizeH,
                 field(4),
                 field(5),
                 0,
                 0,
                 core.load_pad,
                 size_of(src.type),
                 src.address,
                 core.load_boundary};
    if (w.boundary)
        require_range(core, "the boundary", w.boundary, greater<int64_t>(1024, src.address + 1), UINT32_MAX);
    if (w.boundary % kBlock) refuse(core, "the boundary must be a multiple of 32 bytes");
    require_range(core, "l1H", w.map.height, 0, 32767);
    require_range(core, "l1W", w.map.width, 0, 32767);
    if (!w.map.height || !w.map.width || !w.filter_w || !w.filter_h) return w;
    require_range(core, "strideW", w.stride_w, 1, 63);
    require_range(core, "strideH", w.stride_h, 1, 63);
    const int64_t free_w = w.map.width + w.map.pads[0] + w.map.pads[1] - (w.filter_w - 1) * w.dilation_w - 1;
    const int64_t free_h = w.map.height + w.map.pads[2] + w.map.pads[3] - (w.filter_h - 1) * w.dilation_h - 1;
    if (free_w < 0 || free_h < 0) refuse(core, "the filter is larger than the padded feature map");
    w.across = free_w / w.stride_w + 1, w.down = free_h / w.stride_h + 1;
    return w;
}

// A load of part of the windows' matrix into L0.
struct WindowLoad {
    Ref dst, src;
    Windows windows;
    AscendC::LoadDataRepeatParamWithStride repeat;
    bool transposes;
    // The whole matrix, in rows and in blocks of columns.
    uint64_t all_rows = 0, all_blocks = 0;
    // One repeat's part of it, which is `tall` by `wide` fractals. Repeats extend that downwards or to the right.
    uint64_t first_row = 0, first_block = 0, height = 0, tall = 0, wide = 0, fractal_rows = 0, blocks = 0;
    // The result, which is `down` fractals of rows by `across` of K.
    uint64_t down = 0, across = 0, down_step = 0, across_step = 0;

    uint32_t bits() const { return bits_of(src.type); }
    uint64_t points() const { return windows.filter_w * windows.filter_h; }
    // Transposed data comes in squares: two fractals side by side for 32 bits, and one above the other for 8.
    uint64_t square_tall() const { return transposes && bits() == 8 ? 2 : 1; }
    uint64_t square_wide() const { return transposes && bits() == 32 ? 2 : 1; }
    // The place of the i-th fractal, where each repeat has `each`. Most loads have one repeat, and need no division.
    uint64_t spaced(uint64_t i, uint64_t each) const {
        return i < each ? i : i / each * repeat.repeatStride + i % each;
    }
    uint64_t row_at(uint64_t i) const { return first_row + spaced(i, tall) * 16; }
    uint64_t rows_at(uint64_t i) const {
        return row_at(i) >= all_rows
                   ? 0
                   : lesser(lesser(all_rows - row_at(i), height - (i < tall ? i : i % tall) * 16), 16);
    }
    uint64_t block_at(uint64_t j) const { return first_block + spaced(j, wide); }

    // Checks the part that the parameters ask for, and tells whether there is anything in it.
    bool choose_part(Core& core, const AscendC::LoadData3DParamsV2Pro& params) {
        const auto field = [&](int index) { return params.extConfig >> 16 * index & 0xffff; };
        const unsigned c0 = 256 / bits();
        const uint64_t width = field(0), first_column = field(2);
        height = field(1);
        first_row = field(3);
        if (!windows.across || !params.channelSize || !width || !height || !repeat.repeatTime) return false;
        if (params.channelSize % c0)
            refuse(core, "channelSize is %u; the simulator has only multiples of %u for this type", params.channelSize,
                   c0);
        if (first_column % c0) refuse(core, "kStartPt must be a multiple of %u for this type", c0);
        require_range(core, "mStartPt", first_row, 0, 32767);
        all_rows = windows.across * windows.down;
        all_blocks = params.channelSize / c0 * points();
        first_block = first_column / c0;
        tall = ceil_div(height, 16);
        wide = ceil_div(width, c0);
        if (width % c0 && first_block + wide < all_blocks)
            refuse(core, "kExtension must be a multiple of %u unless it reaches the last fractal", c0);
        if (height % 16 && bits() != 32 && first_row + tall * 16 < all_rows)
            refuse(core, "mExtension must be a multiple of 16 unless it reaches the last fractal");
        fractal_rows = tall * (repeat.repeatMode ? 1 : repeat.repeatTime);
        blocks = wide * (repeat.repeatMode ? repeat.repeatTime : 1);
        return true;
    }

    void lay_out(bool left_is_nz, bool with_stride) {
        const bool nz = dst.space == Space::L0B || left_is_nz;
        const bool last_square_is_half = square_wide() == 2 && nz && (height - 1) % 16 < 8;
        down = transposes ? ceil_div(blocks * square_tall(), square_wide()) : fractal_rows;
        across = transposes ? ceil_div(fractal_rows * square_wide(), square_tall()) - last_square_is_half : blocks;
        down_step = (nz ? 1 : across) * kFractal;
        across_step = (!nz ? 1 : with_stride ? repeat.dstStride : down) * kFractal;
    }

    // Whether some of what it writes comes from beyond the matrix, and so is undefined.
    bool leaves_filler() const {
        bool filler = blocks % square_wide() || fractal_rows % square_tall();
        for (uint64_t i = 0; i < fractal_rows; ++i) filler |= rows_at(i) < 16;
        for (uint64_t j = 0; j < blocks; ++j) filler |= block_at(j) >= all_blocks;
        return filler;
    }

    void describe_wrapped_reads(Record& record) const {
        const uint64_t end = src.address + all_blocks / points() * windows.plane_bytes();
        const Ref whole = {0, windows.boundary, Space::L1};
        record.reads(whole, src.address, lesser(end, windows.boundary) - src.address);
        if (end > windows.boundary) record.reads(whole, 0, lesser(end - windows.boundary, windows.boundary));
    }

    void describe_reads(Record& record) const {
        for (uint64_t j = 0; j < blocks; ++j) {
            if (block_at(j) >= all_blocks) continue;
            const uint64_t plane = block_at(j) / points() * windows.plane_bytes();
            const bool starts_plane = block_at(j) % points() == 0 || j % wide == 0;
            if (!windows.plain() && starts_plane) record.reads(src, plane, windows.plane_bytes());
            for (uint64_t i = 0; windows.plain() && i < fractal_rows; i += tall) {
                if (row_at(i) < all_rows)
                    record.reads(src, plane + row_at(i) * kBlock, lesser(height, all_rows - row_at(i)) * kBlock);
            }
        }
    }

    const uint8_t* fetch(Core& core, Plane plane, uint64_t i, uint64_t j, uint8_t* staging) const {
        const bool exists = i < fractal_rows && j < blocks && block_at(j) < all_blocks;
        return windows.fractal(plane, core.at(plane, src), row_at(i), exists ? rows_at(i) : 0, block_at(j), staging);
    }

    void operator()(Core& core, Plane plane) const {
        uint8_t square[2 * kFractal], turned[2 * kFractal];
        const auto place = [&](uint64_t row, uint64_t column) {
            return core.at(plane, dst) + row * down_step + column * across_step;
        };
        if (bits() == 16 && windows.plain() && !leaves_filler()) {
            for (uint64_t j = 0; j < blocks; ++j) {
                const uint8_t* strip = core.at(plane, src) + block_at(j) * windows.plane_bytes();
                for (uint64_t i = 0; i < fractal_rows; ++i) {
                    const uint8_t* in = strip + row_at(i) * kBlock;
                    for (uint64_t at = 0; at < kFractal; at += 64) __builtin_prefetch(in + windows.plane_bytes() + at);
                    if (transposes) transpose_16bit(place(j, i), kBlock, in, kBlock);
                    else std::memcpy(place(i, j), in, kFractal);
                }
            }
            return;
        }
        for (uint64_t i = 0; i < fractal_rows; i += square_tall()) {
            for (uint64_t j = 0; j < blocks; j += square_wide()) {
                const uint8_t* in = fetch(core, plane, i, j, square);
                if (!transposes) std::memcpy(place(i, j), in, kFractal);
                else if (bits() == 16) transpose_16bit(place(j, i), kBlock, in, kBlock);
                if (!transposes || bits() == 16) continue;
                std::memmove(square, in, kFractal);
                in = fetch(core, plane, i + square_tall() - 1, j + square_wide() - 1, square + kFractal);
                std::memmove(square + kFractal, in, kFractal);
                transpose_square(bits(), turned, kFractal, square);
                for (uint64_t part = 0; part < 2; ++part) {
                    const uint64_t row = bits() == 8 ? 2 * j + part : j / 2,
                                   column = bits() == 8 ? i / 2 : 2 * i + part;
                    if (column < across) std::memcpy(place(row, column), turned + part * kFractal, kFractal);
                }
            }
        }
    }
};

// The block scales that go with a load into L0.
void describe_scales(Core& core, Ref dst, Ref scales, const AscendC::LoadData2DMxParams& mx, uint64_t first) {
    require_place(core, "srcMx", scales, Space::L1, kBlock);
    const uint64_t end = dst.address / 16 + ((mx.xStep - 1) * mx.dstStride + mx.yStep) * kBlock;
    require_range(core, "the end of the block scales", end, 0, core.capacities[int(dst.space)] / 16);
    core.record.reads(scales, first, mx.yStep * kBlock, mx.xStep, mx.srcStride * kBlock);
    core.record.spreads = true;
}

// Checks a load of a grid of fractals, and tells whether this core runs it.
bool loads_grid(Core& core, Ref dst, Ref src, const AscendC::LoadData2DParamsV2& params, bool scaled) {
    require_feature(core, core.has().left_is_nz, "LoadData2DParamsV2; use LoadData2DParams");
    const bool global = src.space == Space::GM;
    const Types allowed =
        scaled ? kFloat4s | types(Type::E4M3, Type::E5M2) : (kUpTo32Bits & ~types(Type::I4)) | kFloat8s | kFloat4s;
    if (global) require_place(core, "dst", dst, Space::L1, kBlock);
    if (!(global ? core.is_cube : loads_l0(core, dst, src, allowed))) return false;
    require_range(core, "mStep", params.mStep, 0, 255);
    require_range(core, "kStep", params.kStep, 0, 255);
    if (params.ifTranspose && global) refuse(core, "ifTranspose needs a source in L1");
    return true;
}

}  // namespace

void load_2d(Call call, Ref dst, Ref src, const AscendC::LoadData2DParams& params) {
    Core& core = begin(call);
    const bool global = src.space == Space::GM, transposes = params.ifTranspose;
    if (global)
        require_place(core, "dst", dst, dst.space == Space::L0A || dst.space == Space::L0B ? dst.space : Space::L1,
                      dst.space == Space::L1 ? kBlock : kFractal);
    if (global && dst.space != Space::L1)
        require_feature(core, core.has().older_cube_paths, "load from GM to L0A or L0B; go through L1");
    if (!(global ? core.is_cube : loads_l0(core, dst, src, kUpTo32Bits)) || !params.repeatTimes) return;
    if (transposes && (global || bits_of(src.type) != 16))
        refuse(core, "ifTranspose needs a 16-bit type in L1; use LoadDataWithTranspose for other types");
    const int64_t count = params.repeatTimes,
                  start = params.startIndex * (core.has().left_is_nz && !global ? params.srcStride : 1u) * kFractal,
                  to = (params.dstGap + 1) * kFractal;
    const int64_t from = (params.addrMode ? -1 : 1) * int64_t(params.srcStride * kFractal);
    Record& record = describe(core, Kind::Load2D, global ? PIPE_MTE2 : PIPE_MTE1, src.type, count);
    record.writes(dst, 0, kFractal, count, to);
    reads_steps(record, src, start, from, count, kFractal);
    issue(core, [=](Core& core, Plane plane) {
        for (int64_t i = 0; i < count; ++i) {
            uint8_t* out = core.at(plane, dst) + i * to;
            if (global) load_global(core, plane, out, src.address + start + i * from, kFractal);
            else if (transposes) transpose_16bit(out, kBlock, core.at(plane, src) + start + i * from, kBlock);
            else std::memcpy(out, core.at(plane, src) + start + i * from, kFractal);
        }
    });
}

void load_grid(Call call, Ref dst, Ref src, const AscendC::LoadData2DParamsV2& params, Ref scales,
               const AscendC::LoadData2DMxParams& mx) {
    Core& core = begin(call);
    const bool global = src.space == Space::GM, transposes = params.ifTranspose, scaled = scales.space != Space::MAX;
    if (!loads_grid(core, dst, src, params, scaled)) return;
    // A square that is transposed is `tall` by `wide` fractals.
    const uint32_t bits = bits_of(src.type), tall = transposes && bits < 16 ? 16 / bits : 1,
                   wide = transposes && bits == 32 ? 2 : 1;
    if (params.mStep % tall || params.kStep % wide)
        refuse(core, "to transpose %s, mStep must be a multiple of %u and kStep of %u", name_of(src.type), tall, wide);
    const int64_t rows = params.mStep, columns = params.kStep, from = int64_t(params.srcStride) * kFractal,
                  to = params.dstStride * kFractal;
    const int64_t start = params.kStartPosition * (from < 0 ? -from : from) + params.mStartPosition * kFractal;
    if ((!rows || !columns) && !(scaled && mx.xStep)) return;
    Record& record = describe(core, Kind::Load2D, global ? PIPE_MTE2 : PIPE_MTE1, src.type, rows * columns);
    if (transposes) record.writes(dst, 0, columns * tall / wide * kFractal, rows * wide / tall, to);
    else record.writes(dst, 0, rows * kFractal, columns, to);
    reads_steps(record, src, start, from, columns, rows * kFractal);
    const uint64_t first_scale = (mx.xStartPosition * uint64_t(mx.srcStride) + mx.yStartPosition) * kBlock;
    if (scaled && mx.xStep) describe_scales(core, dst, scales, mx, first_scale);
    issue(core, [=](Core& core, Plane plane) {
        for (int64_t j = 0; j < columns; j += wide) {
            if (!transposes) move(core, plane, dst, j * to, src, start + j * from, rows * kFractal);
            for (int64_t i = 0; transposes && i < rows; i += tall) {
                const uint8_t* in = core.at(plane, src) + start + j * from + i * kFractal;
                uint8_t pair[2 * kFractal];
                if (wide == 2) std::memcpy(pair, in, kFractal), std::memcpy(pair + kFractal, in + from, kFractal);
                transpose_square(bits, core.at(plane, dst) + i * wide / tall * to + j * tall / wide * kFractal,
                                 wide == 2 ? to : kFractal, wide == 2 ? pair : in);
            }
        }
        for (uint64_t x = 0; scaled && x < mx.xStep; ++x) {
            move(core, plane, block_scales(core, dst), x * mx.dstStride * kBlock, scales,
                 first_scale + x * mx.srcStride * kBlock, mx.yStep * kBlock);
        }
    });
}

void load_transposed(Call call, Ref dst, Ref src, const AscendC::LoadData2dTransposeParams& params) {
    Core& core = begin(call);
    if (!loads_l0(core, dst, src, dst.space == Space::L0B ? kUpTo32Bits : kUpTo32Bits & ~types(Type::I4)) ||
        !params.repeatTimes)
        return;
    const uint32_t bits = bits_of(src.type);
    const int64_t fractals = bits == 16  ? 1
                             : bits == 4 ? 4
                                         : 2,
                  square = fractals * kFractal, count = params.repeatTimes;
    const int64_t start = params.startIndex * square, from = (params.addrMode ? -1 : 1) * params.srcStride * square;
    const int64_t to = (params.dstGap + 1) * kFractal, step = (params.dstFracGap + 1) * kFractal;
    Record& record = describe(core, Kind::LoadTransposed, PIPE_MTE1, src.type, count * fractals);
    for (int64_t i = 0; i < fractals; ++i) record.writes(dst, i * step, kFractal, count, to);
    reads_steps(record, src, start, from, count, square);
    issue(core, [=](Core& core, Plane plane) {
        for (int64_t i = 0; i < count; ++i)
            transpose_square(bits, core.at(plane, dst) + i * to, step, core.at(plane, src) + start + i * from);
    });
}

void load_3d(Call call, Ref dst, Ref src, const AscendC::LoadData3DParamsV2Pro& params, bool with_stride) {
    Core& core = begin(call);
    const bool later = core.has().left_is_nz, transposes = dst.space == Space::L0B || params.enTranspose;
    if (with_stride) require_feature(core, later, "LoadDataWithStride");
    if (core.load_boundary) require_feature(core, core.has().older_cube_paths, "load boundary");
    const Types allowed = later ? (kUpTo32Bits & ~types(Type::I4)) | kFloat8s : transposes ? k16And32Bits : kUpTo32Bits;
    if (!loads_l0(core, dst, src, allowed)) return;

    WindowLoad load = {dst, src, windows_of(core, src, params), core.load_repeat, transposes};
    if (!load.choose_part(core, params)) return;
    load.lay_out(later, with_stride);
    Record& record = describe(core, Kind::Load3D, PIPE_MTE1, src.type, load.down * load.across);
    record.writes(dst, 0, load.down * kFractal, load.across, with_stride ? load.across_step : load.down * kFractal);
    require_inside(core, record.accesses[0]);
    record.spreads = load.leaves_filler();
    if (load.windows.boundary) load.describe_wrapped_reads(record);
    else load.describe_reads(record);
    issue(core, load);
}

void load_sparse(Call call, Ref dst, Ref src, Ref index, const AscendC::LoadData2DParams& params) {
    Core& core = begin(call);
    require_feature(core, core.has().older_cube_paths, "sparse matrices");
    require_place(core, "dst", dst, Space::L0B, kFractal);
    require_place(core, "idx", index, Space::L1, kBlock);
    if (!loads_l0(core, dst, src, types(Type::I8)) || !params.repeatTimes) return;
    const uint64_t start = params.startIndex * kFractal, bytes = params.repeatTimes * kFractal;
    Record& record = describe(core, Kind::Load2D, PIPE_MTE1, src.type, params.repeatTimes);
    record.writes(dst, 0, bytes);
    record.reads(src, start, bytes);
    record.reads(index, start / 4, bytes / 4);
    issue(core, [=](Core& core, Plane plane) {
        require_defined(core, index, start / 4, bytes / 4, "indices");
        move(core, plane, dst, 0, src, start, bytes);
        move(core, plane, sparse_indices(core, dst), 0, index, start / 4, bytes / 4);
    });
}

}  // namespace tw
