/* Transcendental functions over arrays of float32, through glibc's libmvec where the processor has
 * AVX2. Equal inputs give equal bits wherever they lie in an array. `out` may be `in`. */
#pragma once

#include <stddef.h>

void vector_exp(float *out, const float *in, size_t count);
void vector_log(float *out, const float *in, size_t count);
void vector_erf(float *out, const float *in, size_t count);
void vector_tanh(float *out, const float *in, size_t count);
