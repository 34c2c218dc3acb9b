// The schedules here issue the instructions that the published kernels issue: the same copies, sizes, buffers and
// order. They are run without data. Names in capitals that are not defined here come from published.csv and rows.py.
#include <type_traits>

#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC;

#define SET(event, id) SetFlag<HardEvent::event>(id)
#define WAIT(event, id) WaitFlag<HardEvent::event>(id)
#define PASS(event) SET(event, 0), WAIT(event, 0)
#define THEN PipeBarrier<PIPE_V>()

// Every schedule takes four tensors, of which it uses as much as it needs.
#define LAUNCHER(kernel, blocks)                                                               \
    extern "C" void call(uint8_t* a, uint8_t* b, uint8_t* c, uint8_t* d, aclrtStream stream) { \
        kernel<<<blocks, nullptr, stream>>>(a, b, c, d);                                       \
    }

constexpr int64_t KiB = 1024;
constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

template <class T>
__aicore__ GlobalTensor<T> global(GM_ADDR address, bool bypass_l2 = false) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    if (bypass_l2) tensor.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    return tensor;
}

template <class T>
__aicore__ LocalTensor<T> local(TPosition memory, int64_t byte) {
    return {memory, uint32_t(byte), 1 << 18};
}

template <class T = float>
__aicore__ LocalTensor<T> ub(int64_t byte) {
    return local<T>(TPosition::VECCALC, byte);
}

template <class T>
__aicore__ void read_rows(LocalTensor<T> to, GlobalTensor<T> from, int rows, int64_t width, int64_t pitch,
                          int gap = 0) {
    const DataCopyExtParams shape(rows, width * sizeof(T), (pitch - width) * sizeof(T), gap * sizeof(T) / 32, 0);
    DataCopyPad(to, from, shape, DataCopyPadExtParams<T>(false, 0, 0, 0));
}

template <class T>
__aicore__ void write_rows(GlobalTensor<T> to, LocalTensor<T> from, int rows, int64_t width, int64_t pitch,
                           int gap = 0) {
    DataCopyPad(to, from,
                DataCopyExtParams(rows, width * sizeof(T), gap * sizeof(T) / 32, (pitch - width) * sizeof(T), 0));
}

template <class T>
__aicore__ void read_fractals(int64_t l1_byte, GlobalTensor<T> from, int rows, int width, int64_t pitch) {
    DataCopy(local<T>(TPosition::A1, l1_byte), from, Nd2NzParams(1, rows, width, 0, pitch, parts(rows, 16) * 16, 1, 0));
}

// Moves `fractals` from L1 to L0A or L0B in that many `calls`.
template <class T>
__aicore__ void load_l0(TPosition memory, int side, int64_t l1_byte, int fractals, int calls) {
    const int each = fractals / calls;
    for (int call = 0; call < calls; ++call) {
        LoadData(local<T>(memory, side * 32 * KiB + call * each * 512),
                 local<T>(TPosition::A1, l1_byte + call * each * 512), LoadData2DParams(0, each, 1, 0, 0, false, 0));
    }
}

template <class T, class Sum>
__aicore__ void multiply(int64_t l0c_byte, int side, int m, int n, int k, bool first, int unit_flag) {
    MmadParams shape;
    shape.m = m, shape.n = n, shape.k = k, shape.cmatrixInitVal = first, shape.unitFlag = unit_flag;
    Mmad(local<Sum>(TPosition::CO1, l0c_byte), local<T>(TPosition::A2, side * 32 * KiB),
         local<T>(TPosition::B2, side * 32 * KiB), shape);
}

template <class Sum, class Out>
__aicore__ void drain(GlobalTensor<Out> to, int64_t l0c_byte, int m, int n, int64_t pitch, int unit_flag) {
    FixpipeParamsV220 shape(n, m, parts(m, 16) * 16, pitch, false);
    shape.unitFlag = unit_flag, shape.quantPre = sizeof(Out) == 2 ? F322F16 : NoQuant;
    Fixpipe(to, local<Sum>(TPosition::CO1, l0c_byte), shape);
}

__aicore__ void gelu(LocalTensor<float> y, LocalTensor<float> x, int count) {
    Mul(y, x, x, count), THEN;
    Mul(y, y, x, count), THEN;
    Muls(y, y, 0.044715f, count), THEN;
    Add(y, x, y, count), THEN;
    Muls(y, y, -1.595769f, count), THEN;
    Exp(y, y, count), THEN;
    Adds(y, y, 1.0f, count), THEN;
    Div(y, x, y, count);
}

// Applies `operation` to each row of a tile and that row's value in `column`, which is first spread over a block.
#define BY_ROW(operation, tile, column, spread, rows, width)                                     \
    Brcb(spread, column, (rows) / 8, {1, 8}), THEN;                                              \
    for (int at = 0; at < (width); at += 64)                                                     \
        operation(tile[at], tile[at], spread, 64, rows, {1, 1, 0, (width) / 8, (width) / 8, 1}); \
    THEN
