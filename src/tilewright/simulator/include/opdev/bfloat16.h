// The host's name for bfloat16_t.
#pragma once

#include "tilewright/numbers.h"

namespace op {
using bfloat16 = bfloat16_t;
}
