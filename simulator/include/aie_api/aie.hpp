// A host model of the aie:: calls of AMD's AIE API, for npu1 (__AIE_ARCH__ 20) and npu2 (21).
// model/ holds the calls, and says which chip instructions each becomes; host/ computes their
// values.
#pragma once

#if __AIE_ARCH__ != 20 && __AIE_ARCH__ != 21
#error "define __AIE_ARCH__ as 20 (npu1) or 21 (npu2)"
#endif

// Kernels rely on the real header to bring these in.
#include <assert.h>
#include <limits>

#include "model/accum.h"
#include "model/arithmetic.h"
#include "model/block_vector.h"
#include "model/compare.h"
#include "model/elementary.h"
#include "model/intrinsics.h"
#include "model/lookup.h"
#include "model/mask.h"
#include "model/mmul.h"
#include "model/modes.h"
#include "model/multiply.h"
#include "model/reduce.h"
#include "model/reshape.h"
#include "model/vector.h"
