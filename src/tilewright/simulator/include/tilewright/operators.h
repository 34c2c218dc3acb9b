// Operators on whole tensors. `c = a + b` is one vector call, over as many elements as `c` has.
#pragma once

#include "vector.h"

namespace tw {

// An operator's right operand. An operator has no default arguments, so this is what records the caller's line.
template <class T>
struct Placed {
    Ref ref;
    Site site;
    Placed(const AscendC::LocalTensor<T>& tensor, TW_SITE) : ref(tensor.ref()), site(site) {}
};
template <class T>
struct Deferred {
    using type = T;
};

template <class T>
struct Expression {
    Call call;
    VectorOp op;
    AscendC::CMPMODE mode;
    Ref a, b;
    uint32_t count;  // of the operands, which a comparison goes by

    template <class U>
    void store(const AscendC::LocalTensor<U>& dst) const {
        if (op != VectorOp::Compare && type_of<U> != type_of<T>)
            reject(call, "illegal-instruction", "the result must have the type of the operands");
        Elementwise what = {op, first(op == VectorOp::Compare ? count : dst.GetSize()), {dst.ref()}, {a}, {b}};
        what.mode = uint8_t(mode);
        if ((op == VectorOp::And || op == VectorOp::Or) && (a.type == Type::I32 || a.type == Type::U32)) {
            what.lanes.low *= 2;  // 2201 has these two only for 16 bits
            what.dst.ref.type = what.a.ref.type = what.b.ref.type = Type::U16;
        }
        elementwise(call, what);
    }
};

}  // namespace tw

namespace AscendC {

#define TW_OPERATOR(symbol, Op, Mode)                                                                          \
    template <class T>                                                                                         \
    tw::Expression<T> operator symbol(const LocalTensor<T>& a, typename tw::Deferred<tw::Placed<T>>::type b) { \
        return {{"operator" #symbol, b.site}, tw::VectorOp::Op, Mode, a.ref(), b.ref, a.GetSize()};            \
    }
TW_OPERATOR(+, Add, {})
TW_OPERATOR(-, Sub, {})
TW_OPERATOR(*, Mul, {})
TW_OPERATOR(/, Div, {})
TW_OPERATOR(&, And, {})
TW_OPERATOR(|, Or, {})
TW_OPERATOR(<, Compare, CMPMODE::LT)
TW_OPERATOR(>, Compare, CMPMODE::GT)
TW_OPERATOR(==, Compare, CMPMODE::EQ)
TW_OPERATOR(<=, Compare, CMPMODE::LE)
TW_OPERATOR(>=, Compare, CMPMODE::GE)
TW_OPERATOR(!=, Compare, CMPMODE::NE)
#undef TW_OPERATOR

}  // namespace AscendC
