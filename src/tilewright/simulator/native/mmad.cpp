// Mmad. The operands are widened to float and repacked, and one register-blocked loop multiplies every type:
// 8-bit products are exact in float for as long as a partial sum stays under 2^24.
#include "numeric.h"

namespace tw {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRows = 8, kStrips = 2;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRows = 4, kStrips = 1;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRows = 4, kStrips = 1;
#else
constexpr int kLanes = 4, kRows = 2, kStrips = 1;
#endif
typedef float Lane __attribute__((vector_size(4 * kLanes), may_alias));
constexpr uint64_t kSquare = 256, kExactDepth = 1024, kAccumulatorFractal = 1024;

// A matmul's operands, and where their fractals lie.
struct Matmul {
    Ref c, a, b, bias;
    uint64_t m, n, k;
    uint64_t c0;                                    // elements of K in a fractal
    uint64_t tall = 0, wide = 0, deep = 0;          // fractals along M, N and K
    uint64_t a_down = 0, a_across = 0, b_deep = 0;  // bytes between A's fractals, and B's fractals along K
    bool gemv = false, sparse = false, scaled = false, accumulates = false, hf32 = false, ties_to_zero = false;

    uint64_t squares() const { return ceil_div(deep * c0, 16); }
    uint64_t a_at(uint64_t i, uint64_t j) const { return i * a_down + j * a_across; }
    uint64_t b_at(uint64_t j, uint64_t strip) const { return (j * wide + strip) * kFractal; }
};

// A as [row of fractals][16 of K][row][k].
void pack_a(const Matmul& p, const uint8_t* a, float* packed) {
    const uint64_t squares = p.squares();
    float values[1024];
    if (p.gemv) std::memset(packed, 0, squares * kSquare * sizeof(float));
    for (uint64_t i = 0; i < p.tall; ++i) {
        for (uint64_t j = 0; j < p.deep; ++j) {
            float* out = packed + (i * squares + j * p.c0 / 16) * kSquare + j * p.c0 % 16;
            if (p.c0 == 16 && !p.gemv) {
                widen(p.a.type, out, a + p.a_at(i, j), kSquare);
                continue;
            }
            const uint64_t rows = p.gemv ? 1 : 16;
            widen(p.a.type, values, a + (p.gemv ? j * kBlock : p.a_at(i, j)), rows * p.c0);
            for (uint64_t row = 0; row < rows; ++row) {
                for (uint64_t k = 0; k < p.c0; k += 8)
                    std::memcpy(out + k / 16 * kSquare + row * 16 + k % 16, values + row * p.c0 + k, 32);
            }
        }
    }
}

// Some strips of B as [strip][k][column]. Sparse B is spread back out to its full depth.
void pack_b(const Matmul& p, const uint8_t* b, const uint8_t* indices, uint64_t first, uint64_t strips, float* packed) {
    const uint64_t strip_floats = p.squares() * kSquare;
    alignas(64) float values[1024];
    if (p.sparse) std::memset(packed, 0, strips * strip_floats * sizeof(float));
    for (uint64_t j = 0; j < p.b_deep; ++j) {
        for (uint64_t strip = first; strip < first + strips; ++strip) {
            const uint8_t* in = b + p.b_at(j, strip);
            for (uint64_t at = 0; at < kFractal; at += 64) __builtin_prefetch(in + strips * kFractal + at);
            float* out = packed + (strip - first) * strip_floats + (j << p.sparse) * p.c0 * 16;
            auto* bytes = reinterpret_cast<uint8_t*>(values);
            if (p.c0 == 16) {
                transpose_16bit(bytes, kBlock, in, kBlock);
                widen(p.b.type, out, bytes, kSquare);
                continue;
            }
            widen(p.b.type, values, in, 16 * p.c0);
            if (!p.sparse) transpose_32bit(reinterpret_cast<uint8_t*>(out), 64, bytes, p.c0 * 4, 16, p.c0);
            for (uint64_t at = 0; p.sparse && at < 16 * p.c0; ++at) {
                const uint64_t kept = at % p.c0, index = indices[(p.b_at(j, strip) + at) / 4] >> at % 4 * 2 & 3;
                const uint64_t k = kept / 2 * 4 + lesser(index, 2) + kept % 2;
                if (2 * j * p.c0 + k < p.k) out[k * 16 + at / p.c0] += values[at];
            }
        }
    }
}

// Where the block scale of 32 elements of K lies, for a row of A or a column of B.
uint64_t scale_at(const Matmul& p, uint64_t line, uint64_t block) {
    return (line / 16 * (p.k / 64) + block / 2) * kBlock + line % 16 * 2 + block % 2;
}

float scale_factor(uint8_t exponent) {
    return exponent == 255 ? __builtin_nanf("") : exponent ? bit_cast<float>(uint32_t(exponent) << 23) : 0x1p-127f;
}

void scale_a(const Matmul& p, const uint8_t* scales, float* a) {
    for (uint64_t block = 0; block < p.k / 32; ++block) {
        for (uint64_t row = 0; row < p.m; ++row) {
            const float factor = scale_factor(scales[p.gemv ? block : scale_at(p, row, block)]);
            float* values = a + (row / 16 * p.squares() + 2 * block) * kSquare + row % 16 * 16;
            for (int k = 0; k < 16; ++k) values[k] *= factor, values[kSquare + k] *= factor;
        }
    }
}

void scale_b(const Matmul& p, const uint8_t* scales, uint64_t first, uint64_t strips, float* b) {
    for (uint64_t block = 0; block < p.k / 32; ++block) {
        for (uint64_t strip = 0; strip < strips; ++strip) {
            float factors[16], *values = b + (strip * p.squares() + 2 * block) * kSquare;
            for (int column = 0; column < 16; ++column)
                factors[column] = scale_factor(scales[scale_at(p, (first + strip) * 16 + column, block)]);
            for (int k = 0; k < 32; ++k) {
                for (int column = 0; column < 16; ++column) values[k * 16 + column] *= factors[column];
            }
        }
    }
}

void round_to_hf32(float* values, uint64_t count, bool ties_to_zero) {
    constexpr uint32_t kDropped = 12;
    for (uint64_t i = 0; i < count; ++i) {
        const auto bits = bit_cast<uint32_t>(values[i]);
        const uint32_t half_step = (1u << (kDropped - 1)) - 1 + (ties_to_zero ? 0 : bits >> kDropped & 1);
        if (values[i] == values[i]) values[i] = bit_cast<float>((bits + half_step) >> kDropped << kDropped);
    }
}

// kRows rows of `Strips` neighbouring fractals of C, over `depth` of K.
template <int Strips>
void multiply_block(float* c, uint64_t c_step, const float* a, const float* b, uint64_t b_step, uint64_t depth,
                    bool accumulates) {
    constexpr int kParts = 16 / kLanes, kWide = Strips * kParts;
    Lane sums[kRows][kWide];
    const auto at = [&](int row, int part) {
        return reinterpret_cast<Lane*>(c + part / kParts * c_step + row * 16) + part % kParts;
    };
    TW_UNROLL(32)
    for (int i = 0; i < kRows * kWide; ++i)
        sums[i / kWide][i % kWide] = accumulates ? *at(i / kWide, i % kWide) : Lane{};
    TW_UNROLL(32)
    for (int i = 0; i < kRows * Strips; ++i) __builtin_prefetch(at(kRows + i / Strips, i % Strips * kParts), 1);
    for (uint64_t done = 0; done < depth; done += 16, a += kSquare) {
        for (const float *column = a, *end = a + lesser(depth - done, 16); column < end; ++column, b += 16) {
            Lane factors[kWide];
            TW_UNROLL(4)
            for (int part = 0; part < kWide; ++part)
                factors[part] = reinterpret_cast<const Lane*>(b + part / kParts * b_step)[part % kParts];
            TW_UNROLL(32)
            for (int i = 0; i < kRows * kWide; ++i)
                sums[i / kWide][i % kWide] += column[i / kWide * 16] * factors[i % kWide];
        }
    }
    TW_UNROLL(32)
    for (int i = 0; i < kRows * kWide; ++i) *at(i / kWide, i % kWide) = sums[i / kWide][i % kWide];
}

// One strip of C or kStrips of them, over `depth` of K from `first` on.
void multiply(const Matmul& p, uint64_t strips, float* c, const float* a, const float* b, uint64_t first,
              uint64_t depth, bool accumulates) {
    const uint64_t c_step = p.tall * kSquare, step = p.squares() * kSquare;
    const auto block = strips == kStrips ? multiply_block<kStrips> : multiply_block<1>;
    for (uint64_t row = 0; row < p.tall * 16; row += kRows) {
        block(c + row * 16, c_step, a + row / 16 * step + row % 16 * 16 + first * 16, b + first * 16, step, depth,
              accumulates);
    }
}

// Puts the bias into every row of C, unless it is C itself.
void start_from_bias(Core& core, Plane plane, const Matmul& p) {
    uint8_t* c = core.at(plane, p.c);
    if (p.bias.space == Space::L0C) std::memmove(c, core.at(plane, p.bias), p.tall * p.wide * kAccumulatorFractal);
    for (uint64_t strip = 0; p.bias.space == Space::BIAS && strip < p.wide; ++strip) {
        for (uint64_t row = 0; row < p.tall * 16; ++row)
            std::memcpy(c + (strip * p.tall * 16 + row) * 64, core.at(plane, p.bias) + strip * 64, 64);
    }
}

void multiply_integers(const Matmul& p, uint64_t strips, int32_t* c, const float* a, const float* b, float* partial) {
    const uint64_t count = strips * p.tall * kSquare;
    if (!p.accumulates) std::memset(c, 0, count * sizeof *c);
    for (uint64_t first = 0; first < p.k; first += kExactDepth) {
        multiply(p, strips, partial, a, b, first, lesser(p.k - first, kExactDepth), false);
        for (uint64_t i = 0; i < count; ++i)
            c[i] = lesser<int64_t>(greater<int64_t>(int64_t(c[i]) + int32_t(partial[i]), INT32_MIN), INT32_MAX);
    }
}

// B is packed a few strips at a time, just before they are used, so that they stay in the host's nearest cache.
void compute(Core& core, const Matmul& p) {
    const uint64_t strip_floats = p.squares() * kSquare, a_floats = p.tall * strip_floats, c_step = p.tall * kSquare;
    float *a = reinterpret_cast<float*>(scratch(core, (a_floats + kStrips * (strip_floats + c_step)) * sizeof(float))),
          *b = a + a_floats, *partial = b + kStrips * strip_floats;
    pack_a(p, core.data(p.a), a);
    if (p.scaled) scale_a(p, core.data(block_scales(core, p.a)), a);
    if (p.hf32) round_to_hf32(a, a_floats, p.ties_to_zero);
    for (uint64_t strip = 0, strips; strip < p.wide; strip += strips) {
        strips = strip + kStrips <= p.wide ? kStrips : 1;
        pack_b(p, core.data(p.b), core.data(sparse_indices(core, p.b)), strip, strips, b);
        if (p.scaled) scale_b(p, core.data(block_scales(core, p.b)), strip, strips, b);
        if (p.hf32) round_to_hf32(b, strips * strip_floats, p.ties_to_zero);
        uint8_t* c = core.data(p.c) + strip * p.tall * kAccumulatorFractal;
        if (p.c.type == Type::F32) multiply(p, strips, reinterpret_cast<float*>(c), a, b, 0, p.k, p.accumulates);
        else multiply_integers(p, strips, reinterpret_cast<int32_t*>(c), a, b, partial);
    }
}

// An element of C is tainted by its row of A and its column of B.
void spread(Core& core, const Matmul& p) {
    const uint64_t bytes = ceil_div(p.k * bits_of(p.a.type), 8);
    const auto line = [&](const uint8_t* first, uint64_t step, uint64_t length) {
        uint8_t taint = 0;
        for (uint64_t done = 0; done < length; done += kBlock, first += step)
            taint = greater(taint, worst(first, lesser(length - done, kBlock)));
        return taint;
    };
    const auto of_scales = [&](Ref operand, uint64_t index, bool linear) {
        uint8_t taint = 0;
        const uint8_t* scales = core.at(Plane::Taint, block_scales(core, operand));
        for (uint64_t block = 0; p.scaled && block < p.k / 32; ++block)
            taint = greater(taint, scales[linear ? block : scale_at(p, index, block)]);
        return taint;
    };
    uint8_t *rows = scratch(core, p.tall * 16), *c = core.at(Plane::Taint, p.c);
    const uint8_t *a = core.at(Plane::Taint, p.a), *b = core.at(Plane::Taint, p.b);
    for (uint64_t row = 0; row < p.tall * 16; ++row) {
        rows[row] = row >= p.m ? kPristine
                    : p.gemv   ? line(a, kBlock, bytes)
                               : line(a + p.a_at(row / 16, 0) + row % 16 * kBlock, p.a_across, bytes);
        if (row < p.m) rows[row] = greater(rows[row], of_scales(p.a, row, p.gemv));
    }
    for (uint64_t strip = 0; strip < p.wide; ++strip) {
        uint8_t columns[64];
        for (uint64_t i = 0; i < 16; ++i) {
            const uint64_t column = strip * 16 + i;
            const uint8_t own =
                column >= p.n ? kPristine : line(b + p.b_at(0, strip) + i * kBlock, p.b_at(1, 0), bytes >> p.sparse);
            std::memset(columns + 4 * i, greater(own, of_scales(p.b, column, false)), 4);
        }
        const uint8_t kept = p.accumulates ? 0xff : 0;
        for (uint64_t row = 0; row < p.tall * 16; ++row, c += 64) {
            const uint8_t of_row = rows[row];
            for (int i = 0; i < 64; ++i) c[i] = greater<uint8_t>(greater(columns[i], of_row), c[i] & kept);
        }
    }
}

void require_features(Core& core, Type input, const AscendC::MmadParams& params, Multiply how) {
    const Architecture& has = core.has();
    const bool sparse = how == Multiply::Sparse, scaled = how == Multiply::Scaled;
    if (sparse) require_feature(core, has.older_cube_paths, "sparse matrices");
    if (scaled) require_feature(core, has.small_floats, "block-scaled matmul");
    if (input == Type::I4) require_feature(core, has.older_cube_paths, "matmul of int4b_t");
    if (params.disableGemv) require_feature(core, has.left_is_nz, "disableGemv");
    if (params.kDirectionAlign && has.left_is_nz &&
        !tolerate(core, "sets kDirectionAlign, which this chip does not have"))
        require_feature(core, false, "kDirectionAlign");
}

void require_operands(Core& core, Ref c, Ref a, Ref b, const AscendC::MmadParams& params, Multiply how) {
    const bool sparse = how == Multiply::Sparse, scaled = how == Multiply::Scaled;
    constexpr Types kPlain8s = types(Type::E4M3, Type::E5M2);
    const uint64_t alignment = scaled && bits_of(a.type) == 8 ? 2 * kFractal : kFractal;
    require_place(core, "dst", c, Space::L0C, kAccumulatorFractal);
    require_place(core, "fm", a, Space::L0A, alignment);
    require_place(core, "filter", b, Space::L0B, alignment);
    require_type(core, "fm", a.type,
                 sparse   ? types(Type::I8)
                 : scaled ? kPlain8s | kFloat4s
                          : kFloats | kFloat8s | types(Type::BF16, Type::I8, Type::I4));
    require_type(core, "filter", b.type,
                 types(a.type) & kPlain8s   ? kPlain8s
                 : types(a.type) & kFloat4s ? kFloat4s
                                            : types(a.type));
    if (scaled && params.k % 64) refuse(core, "k is %u, but must be a multiple of 64", params.k);
    require_type(core, "dst", c.type, types(a.type <= Type::I8 ? Type::I32 : Type::F32));
    require_range(core, "m", params.m, 0, 4095);
    require_range(core, "n", params.n, 0, 4095);
    require_range(core, "k", params.k, 0, 4095);
    if (params.unitFlag) require_range(core, "unitFlag, if it is not 0,", params.unitFlag, 2, 3);
}

// The tensor that the sum starts from, which may be the bias table without being named.
Ref bias_of(Core& core, Ref c, Ref bias, const AscendC::MmadParams& params) {
    if (bias.space != Space::MAX) {
        require_place(core, "bias", bias, bias.space == Space::L0C ? Space::L0C : Space::BIAS, 64);
        require_type(core, "bias", bias.type, types(c.type));
    } else if (params.cmatrixSource) {
        bias = {0, core.capacities[int(Space::BIAS)], Space::BIAS, c.type};
    }
    return bias;
}

Matmul lay_out(Core& core, Ref c, Ref a, Ref b, Ref bias, const AscendC::MmadParams& params, Multiply how) {
    const bool sparse = how == Multiply::Sparse, scaled = how == Multiply::Scaled;
    const bool zeroes = params.cmatrixInitVal && !params.isBias;
    if (zeroes) bias = {};
    Matmul p = {c, a, b, bias, params.m, params.n, params.k, 256 / bits_of(a.type)};
    p.tall = ceil_div(p.m, 16);
    p.wide = ceil_div(p.n, 16);
    p.deep = ceil_div(p.k, p.c0);
    p.b_deep = ceil_div(p.deep, 1 + sparse);
    p.a_across = kFractal;
    p.a_down = (params.kDirectionAlign && a.type == Type::F32 ? round_up(p.deep, 2) : p.deep) * kFractal;
    if (core.has().left_is_nz) {
        p.a_down = kFractal;
        p.a_across = p.tall * kFractal;
    }
    p.gemv = p.m == 1 && !sparse && !params.disableGemv;
    p.sparse = sparse;
    p.scaled = scaled;
    p.accumulates = !zeroes;
    p.hf32 = core.hf32 && a.type == Type::F32;
    p.ties_to_zero = core.hf32_ties_to_zero;
    return p;
}

void describe_matmul(Core& core, const Matmul& p, uint8_t unit_flag) {
    Record& record = describe(core, Kind::Mmad, PIPE_M, p.a.type, p.m, p.n, p.k);
    record.mode = unit_flag;
    const uint64_t c_bytes = p.tall * p.wide * kAccumulatorFractal;
    record.writes(p.c, 0, c_bytes);
    if (p.gemv) record.reads(p.a, 0, p.deep * kBlock);
    else if (core.has().left_is_nz) record.reads(p.a, 0, p.deep * p.tall * kFractal);
    else record.reads(p.a, 0, p.deep * kFractal, p.tall, p.a_down);
    record.reads(p.b, 0, p.b_deep * p.wide * kFractal);
    if (p.bias.space != Space::MAX) record.reads(p.bias, 0, p.bias.space == Space::BIAS ? p.wide * 64 : c_bytes);
    else if (p.accumulates) record.reads(p.c, 0, c_bytes);
    record.spreads = p.m % 16 || p.n % 16 || p.scaled;
}

}  // namespace

void mmad(Call call, Ref c, Ref a, Ref b, Ref bias, const AscendC::MmadParams& params, Multiply how) {
    Core& core = begin(call);
    if (!core.is_cube) return;
    require_features(core, a.type, params, how);
    require_operands(core, c, a, b, params, how);
    if (!params.m || !params.n || !params.k) return;
    const Matmul p = lay_out(core, c, a, b, bias_of(core, c, bias, params), params, how);
    describe_matmul(core, p, params.unitFlag);
    issue(core, [p](Core& core, Plane plane) {
        start_from_bias(core, plane, p);
        if (plane == Plane::Data) compute(core, p);
        else spread(core, p);
    });
}

}  // namespace tw
