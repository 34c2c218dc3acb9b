// The prototype of @op@. Include it to put the operator in a graph.
#pragma once

#include "graph/operator_reg.h"

namespace ge {
REG_OP(@op@)
@prototype@
    .OP_END_FACTORY_REG(@op@);
}  // namespace ge
