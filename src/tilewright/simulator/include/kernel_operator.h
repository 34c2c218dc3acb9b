// The Ascend C basic API, for the simulator. Each call only packs its arguments and hands them to the core, and no
// standard header is included, because every kernel compiles this file.
#pragma once

#include "tilewright/cube.h"
#include "tilewright/debug.h"
#include "tilewright/launch.h"
#include "tilewright/movement.h"
#include "tilewright/queues.h"
#include "tilewright/scalar.h"
#include "tilewright/sort.h"
#include "tilewright/sync.h"
#include "tilewright/vector.h"

#if __NPU_ARCH__ == 3510
#include "tilewright/vector_3510.h"
#ifdef TW_REGISTERS  // the driver defines it for source that names the register API
#include "tilewright/register_memory.h"
#endif
#endif
