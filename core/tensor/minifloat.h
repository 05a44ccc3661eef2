/* Floats of 16 bits or fewer. Whole blocks go through lane.h, which calls this. */
#pragma once

#include "tensor/dtype.h"

/* One exact codec for them all, from float4 to bfloat16. It is the oracle for the fast paths below.
 * Without `saturate`, overflow gives infinity or else NaN. */
uint16_t narrow_float_encode(DType dtype, double value, bool saturate);
float narrow_float_decode(DType dtype, uint16_t code);

/* Contiguous elements to and from float32. `stored` may be misaligned. */
void narrow_floats_load(float *values, DType dtype, const void *stored, size_t count);
void narrow_floats_store(const float *values, DType dtype, void *stored, size_t count);
