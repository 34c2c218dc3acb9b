// The Vector unit's instructions that only move elements: broadcasts, gathers and transpositions.
#include "lanes.h"

namespace tw {
namespace {

void copy_element(uint8_t* to, const uint8_t* from, uint32_t width) {
    if (width == 4) std::memcpy(to, from, 4);
    else if (width == 2) std::memcpy(to, from, 2);
    else std::memcpy(to, from, width);
}

Types movable(const Core& core) { return k16And32Bits | (core.has().register_vectors ? kIntegers : 0); }

Shape whole_repeats(uint64_t repeats, uint32_t lanes) {
    Shape shape = {repeats, lanes, {}, {}};
    store(shape.mask, leading(lanes)), store(shape.last_mask, leading(lanes));
    return shape;
}

// The destination of an instruction that writes eight whole blocks a repeat.
Operand describe_blocks(Core& core, Strided dst, uint32_t repeats) {
    dst.ref.type = Type::U32;
    const uint32_t lanes = 64;
    const Operand out = operand(core, "dst", dst, lanes);
    add_accesses(describe(core, Kind::Permute, PIPE_V, dst.ref.type, repeats), out, whole_repeats(repeats, lanes),
                 true);
    return out;
}

void require_apart(Core& core, const Record& record) {
    const Access& source = record.accesses.back();
    for (const Access& access : record.accesses) {
        for (uint64_t run = 0, begin = access.address; access.writes && run < access.count;
             ++run, begin += access.stride) {
            if (begin < source.end() && source.address < begin + access.bytes)
                refuse(core, "dst and src overlap, which this instruction does not allow");
        }
    }
}

// The lanes of a gather or scatter, whose offsets point into `table`.
Shape indirect_shape(Core& core, Lanes lanes, const char* name, Ref table) {
    require_type(core, name, table.type, movable(core));
    require_place(core, name, table, Space::UB, kBlock);
    return resolve(core, lanes, lesser(kRepeat / size_of(table.type), 128));
}

// Describes the instruction, and gives its contiguous operand: a gather's destination, or a scatter's source.
Operand describe_indirect(Core& core, const Shape& shape, Type type, Strided in_order, Ref offsets, bool gathers) {
    const Operand ordered = operand(core, gathers ? "dst" : "src", in_order, shape.lanes);
    Record& record = describe(core, Kind::Gather, PIPE_V, type, shape.repeats);
    add_accesses(record, ordered, shape, gathers);
    add_accesses(record, operand(core, gathers ? "srcOffset" : "dstOffset", {offsets}, shape.lanes), shape, false);
    record.spreads = true;
    return ordered;
}

// The byte offset that a gather or scatter uses next, checked. While the checker is on, the pass over the taint
// plane has already checked it.
uint64_t indirect_offset(Core& core, Plane plane, Ref src, Ref offsets, uint64_t index, uint64_t base, uint32_t bytes,
                         bool writes = false) {
    const uint64_t offset = base + load<uint32_t>(core.data(offsets) + 4 * index);
    if (plane == Plane::Data && checking(core) && src.address + offset + bytes <= core.capacities[int(Space::UB)])
        return offset;
    require_defined(core, offsets, 4 * index, 4, "an address");
    if (offset % bytes)
        refuse(core, "offset %llu is %llu, which is not a multiple of %u bytes", (unsigned long long)index,
               (unsigned long long)offset, bytes);
    touch_indirectly(core, src, offset, bytes, writes);
    return offset;
}

}  // namespace

void broadcast_blocks(Call call, Strided dst, Ref src, uint32_t repeats) {
    Core& core = begin(call);
    if (core.is_cube || !repeats) return;
    require_type(core, "src", src.type, movable(core));
    require_place(core, "src", src, Space::UB, kBlock);
    require_range(core, "dstBlkStride", dst.block, 1, 65535);
    const uint32_t width = size_of(src.type);
    const Operand out = describe_blocks(core, dst, repeats);
    core.record.reads(src, 0, repeats * 8 * width);
    require_apart(core, core.record);
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t i = 0; i < repeats * 8; ++i) {
            const uint8_t* in = core.at(plane, src) + i * width;
            const uint64_t word = width == 8   ? load<uint64_t>(in)
                                  : width == 4 ? load<uint32_t>(in) * 0x100000001u
                                  : width == 2 ? load<uint16_t>(in) * 0x1000100010001u
                                               : *in * 0x101010101010101u;
            uint8_t* block = core.at(plane, out.ref) + i / 8 * out.repeat + i % 8 * out.block;
            for (int part = 0; part < 4; ++part) store(block + 8 * part, word);
        }
    });
}

void gather(Call call, Lanes lanes, Strided dst, Ref src, Ref offsets, uint32_t base) {
    Core& core = begin(call);
    if (core.is_cube) return;
    const Shape shape = indirect_shape(core, lanes, "src", src);
    if (!shape.repeats) return;
    const Operand out = describe_indirect(core, shape, src.type, dst, offsets, true);
    const uint32_t width = size_of(src.type);
    issue(core, [=](Core& core, Plane plane) {
        // Offsets are all read first, since the result may overwrite them.
        auto* places = reinterpret_cast<uint32_t*>(scratch(core, 4 * shape.repeats * shape.lanes));
        for (int pass = 0; pass < 2; ++pass) {
            for (uint64_t repeat = 0; repeat < shape.repeats; ++repeat) {
                each_run(shape.of(repeat), [&](uint32_t first, uint32_t end) {
                    for (uint64_t lane = first, i = repeat * shape.lanes + first; lane < end; ++lane, ++i) {
                        if (!pass) places[i] = indirect_offset(core, plane, src, offsets, i, base, width);
                        else
                            copy_element(core.at(plane, out.ref) + repeat * out.repeat + lane * width,
                                         core.at(plane, src) + places[i], width);
                    }
                });
            }
        }
    });
}

void scatter(Call call, Lanes lanes, Ref dst, Strided src, Ref offsets, uint32_t base) {
    Core& core = begin(call);
    if (core.is_cube) return;
    const Shape shape = indirect_shape(core, lanes, "dst", dst);
    if (!shape.repeats) return;
    const Operand in = describe_indirect(core, shape, dst.type, src, offsets, false);
    const uint32_t width = size_of(dst.type);
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t repeat = 0; repeat < shape.repeats; ++repeat) {
            each_run(shape.of(repeat), [&](uint32_t first, uint32_t end) {
                for (uint64_t lane = first, i = repeat * shape.lanes + first; lane < end; ++lane, ++i) {
                    const uint64_t place = indirect_offset(core, plane, dst, offsets, i, base, width, true);
                    move(core, plane, dst, place, in.ref, repeat * in.repeat + lane * width, width);
                }
            });
        }
    });
}

void interleave(Call call, Ref dst0, Ref dst1, Ref src0, Ref src1, int64_t count, bool unzip) {
    Core& core = begin(call);
    if (core.is_cube || !count) return;
    require_type(core, "src", src0.type, movable(core));
    require_range(core, "count", count, 0, INT32_MAX);
    for (const Ref& ref : {dst0, dst1, src0}) require_place(core, "an operand", ref, Space::UB, kBlock);
    require_place(core, "src1", src1, Space::UB, 1);
    const uint64_t width = size_of(src0.type), bytes = count * width;
    Record& record = describe(core, Kind::Permute, PIPE_V, src0.type, 2 * ceil_div(bytes, kRepeat));
    record.writes(dst0, 0, bytes), record.writes(dst1, 0, bytes), record.reads(src0, 0, bytes),
        record.reads(src1, 0, bytes);
    issue(core, [=](Core& core, Plane plane) {
        uint8_t *in = scratch(core, 4 * bytes), *out = in + 2 * bytes;
        std::memcpy(in, core.at(plane, src0), bytes), std::memcpy(in + bytes, core.at(plane, src1), bytes);
        for (int64_t zipped = 0; zipped < 2 * count; ++zipped) {
            const int64_t apart = zipped % 2 * count + zipped / 2;
            copy_element(out + (unzip ? apart : zipped) * width, in + (unzip ? zipped : apart) * width, width);
        }
        std::memcpy(core.at(plane, dst0), out, bytes), std::memcpy(core.at(plane, dst1), out + bytes, bytes);
    });
}

void gather_blocks(Call call, Strided dst, Ref src, Ref offsets, uint32_t repeats) {
    Core& core = begin(call);
    if (core.is_cube || !repeats) return;
    require_type(core, "src", src.type, movable(core));
    require_place(core, "src", src, Space::UB, kBlock);
    require_place(core, "offset", offsets, Space::UB, kBlock);
    dst.block = greater(dst.block, 1);
    const Operand out = describe_blocks(core, dst, repeats);
    core.record.reads(offsets, 0, repeats * kBlock);
    core.record.spreads = true;
    issue(core, [=](Core& core, Plane plane) {
        uint32_t places[255 * 8];
        for (uint64_t i = 0; i < repeats * 8; ++i) places[i] = indirect_offset(core, plane, src, offsets, i, 0, kBlock);
        for (uint64_t i = 0; i < repeats * 8; ++i)
            move(core, plane, out.ref, i / 8 * out.repeat + i % 8 * out.block, src, places[i], kBlock);
    });
}

uint64_t gather_mask(Call call, Ref dst, Ref src, Ref pattern, int fixed_pattern, bool counted, uint32_t count,
                     const AscendC::GatherMaskParams& params) {
    Core& core = begin(call);
    if (core.is_cube) return 0;
    require_type(core, "src0", src.type, movable(core));
    require_place(core, "dst", dst, Space::UB, kBlock);
    const uint32_t width = size_of(src.type);
    const bool given = pattern.space != Space::MAX;
    if (given) require_place(core, "src1Pattern", pattern, Space::UB, kBlock);
    if (given)
        require_type(core, "src1Pattern", pattern.type,
                     types(width == 1   ? Type::U8
                           : width == 2 ? Type::U16
                                        : Type::U32));
    else require_range(core, "src1Pattern", fixed_pattern, 1, 7);
    core.mask_counts = false;
    const uint64_t lanes = counted ? count : kRepeat / width, repeats = params.repeatTimes,
                   pattern_step = params.src1RepeatStride * kBlock;
    if (!lanes || !repeats) return 0;
    const Operand in = operand(core, "src0", {src, params.src0BlockStride, params.src0RepeatStride}, 0);
    constexpr uint8_t kFixed[] = {0, 0x55, 0xaa, 0x11, 0x22, 0x44, 0x88, 0xff};
    const auto keeps = [=](const Core& core, uint64_t repeat, uint64_t lane) {
        return (given ? core.data(pattern)[repeat * pattern_step + lane / 8] : kFixed[fixed_pattern]) >> lane % 8 & 1;
    };
    require_inside(core,
                   {src.address, in.offset(repeats - 1, lanes - 1) + width, 1, 0, src.bound, Space::UB, false, false});
    if (given) {
        // How much is written depends on the pattern, which has to be there before the instruction can be described.
        require_inside(
            core, {pattern.address, ceil_div(lanes, 8), repeats, pattern_step, pattern.bound, Space::UB, false, false});
        await_result(core, PIPE_V);
    }
    uint64_t kept = 0;
    for (uint64_t repeat = 0; repeat < repeats; ++repeat) {
        for (uint64_t lane = 0; lane < lanes; ++lane) kept += keeps(core, repeat, lane);
    }
    Record& record = describe(core, Kind::Permute, PIPE_V, src.type, repeats * ceil_div(lanes * width, kRepeat));
    record.writes(dst, 0, kept * width);
    for (uint64_t done = 0; done < lanes * width; done += kBlock)
        record.reads(src, done / kBlock * in.block, lesser(lanes * width - done, kBlock), repeats, in.repeat);
    if (given) record.reads(pattern, 0, ceil_div(lanes, 8), repeats, pattern_step);
    issue(core, [=](Core& core, Plane plane) {
        uint8_t* out = scratch(core, (kept + 1) * width);
        for (uint64_t repeat = 0, done = 0; repeat < repeats; ++repeat) {
            if (given) require_defined(core, pattern, repeat * pattern_step, ceil_div(lanes, 8), "its pattern");
            for (uint64_t lane = 0; lane < lanes && done < kept; ++lane) {
                if (keeps(core, repeat, lane))
                    copy_element(out + done++ * width, core.at(plane, src) + in.offset(repeat, lane), width);
            }
        }
        std::memcpy(core.at(plane, dst), out, kept * width);
    });
    return kept;
}

void transpose(Call call, Ref dst, Ref src, const AscendC::TransposeParamsExt& params) {
    using AscendC::TransposeType;
    Core& core = begin(call);
    if (core.is_cube) return;
    const bool square = params.transposeType == TransposeType::TRANSPOSE_ND2ND_B16;
    require_type(core, "src", src.type,
                 square ? types(Type::I16, Type::U16, Type::F16) : kUpTo32Bits & ~types(Type::I4));
    require_place(core, "dst", dst, Space::UB, kBlock);
    require_place(core, "src", src, Space::UB, kBlock);
    const uint64_t width = size_of(src.type), pixels = uint64_t(params.hSize) * params.wSize;
    const bool channels_first = params.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC;
    const uint64_t rows = square           ? 16
                          : channels_first ? params.cSize
                                           : pixels,
                   columns = square           ? 16
                             : channels_first ? pixels
                                              : params.cSize;
    const uint64_t matrices = square ? 1 : params.nSize, bytes = rows * columns * width;
    Record& record = describe(core, Kind::Permute, PIPE_V, src.type, ceil_div(matrices * bytes, kFractal));
    record.writes(dst, 0, matrices * bytes);
    record.reads(src, 0, matrices * bytes);
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t matrix = 0; matrix < matrices; ++matrix) {
            const auto* in =
                static_cast<uint8_t*>(std::memcpy(scratch(core, bytes), core.at(plane, src) + matrix * bytes, bytes));
            uint8_t* out = core.at(plane, dst) + matrix * bytes;
            if (square) transpose_16bit(out, kBlock, in, kBlock);
            for (uint64_t i = 0; !square && i < rows * columns; ++i)
                copy_element(out + (i % columns * rows + i / columns) * width, in + i * width, width);
        }
    });
}

void transpose_blocks(Call call, Type type, const uint64_t* dst, const uint64_t* src,
                      const AscendC::TransDataTo5HDParams& params) {
    Core& core = begin(call);
    if (core.is_cube || !params.repeatTimes) return;
    require_type(core, "src", type,
                 kUpTo32Bits & ~types(Type::I4) & (core.has().register_vectors ? ~0u : ~types(Type::BF16)));
    const uint64_t width = size_of(type), size = core.capacities[int(Space::UB)],
                   base = host_address({0, 0, Space::UB}), repeats = params.repeatTimes;
    const uint64_t bytes = width == 1 ? 16 : kBlock,
                   steps[] = {params.dstRepStride * kBlock, params.srcRepStride * kBlock};
    const bool high[] = {params.dstHighHalf && width == 1, params.srcHighHalf && width == 1};
    Record& record = describe(core, Kind::Permute, PIPE_V, type, repeats);
    uint64_t places[2][16];
    for (int side = 0; side < 2; ++side) {
        for (int i = 0; i < 16; ++i) {
            const uint64_t address = (side ? src : dst)[i];
            const Ref block = {address < size ? address : address - base, size, Space::UB, type};
            require_place(core, side ? "an address in srcList" : "an address in dstList", block, Space::UB, kBlock);
            // A single repeat starts one stride in.
            const uint64_t offset = (repeats == 1 ? steps[side] : 0) + 16 * high[side];
            record.add(block, offset, bytes, repeats, steps[side], !side);
            places[side][i] = block.address + offset;
        }
    }
    issue(core, [=](Core& core, Plane plane) {
        uint8_t *memory = core.at(plane, {0, 0, Space::UB}), in[kFractal], out[kFractal];
        for (uint64_t repeat = 0; repeat < repeats; ++repeat) {
            for (int i = 0; i < 16; ++i) std::memcpy(in + i * kBlock, memory + places[1][i] + repeat * steps[1], bytes);
            if (width == 4) transpose_32bit(out, 2 * kBlock, in, kBlock, 16, 8);
            if (width == 2) transpose_16bit(out, kBlock, in, kBlock);
            for (int i = 0; width == 1 && i < 256; ++i) out[i / 16 * kBlock + i % 16] = in[i % 16 * kBlock + i / 16];
            for (int i = 0; i < 16; ++i)
                std::memcpy(memory + places[0][i] + repeat * steps[0], out + i * kBlock, bytes);
        }
    });
}

}  // namespace tw
