// The Ascend C basic API, for the simulator. Each call only packs its arguments and hands them to the core, and only
// programs get standard headers, because every kernel compiles this file.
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

#ifdef TW_PROGRAM  // `tilewright cc` defines it, so emitted kernels do not wait for what only people write
#include "tilewright/built_ins.h"
#include "tilewright/constants.h"
#include "tilewright/framework.h"
#include "tilewright/high_level_rows.h"
#include "tilewright/older_forms.h"
#include "tilewright/operators.h"
#include "tilewright/standard.h"
#endif
