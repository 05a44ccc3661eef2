/* The discrete Fourier transform of any length, in float64 and O(n log n). */
#pragma once

#include <complex.h>

#include "tensor/ctx.h"

typedef struct Fft {
    size_t length;
    double complex *values; /* the caller fills `length` of them, and reads the transform there */

    size_t size; /* the power of two that does the work */
    double complex *roots, *chirp, *filter;
} Fft;

/* The length is positive. The plan lasts until the scope ends. */
MUST_USE Status fft_plan(Ctx *cx, size_t length, Fft *fft);

void fft_forward(const Fft *fft);
void fft_inverse(const Fft *fft);
