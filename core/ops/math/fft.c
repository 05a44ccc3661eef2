/* Radix 2 for powers of two. Bluestein's identity turns any other length into a convolution with a
 * chirp, which radix 2 then does. */
#include "ops/math/fft.h"

#include <math.h>

static void radix_two(const Fft *fft, double complex *x) {
    size_t size = fft->size;
    for (size_t k = 1, reversed = 0; k < size; k++) {
        size_t bit = size / 2;
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
        if (k < reversed) {
            double complex held = x[k];
            x[k] = x[reversed];
            x[reversed] = held;
        }
    }
    for (size_t half = 1; half < size; half *= 2) {
        size_t step = size / (2 * half);
        for (size_t start = 0; start < size; start += 2 * half) {
            for (size_t k = 0; k < half; k++) {
                double complex odd = x[start + half + k] * fft->roots[k * step];
                x[start + half + k] = x[start + k] - odd;
                x[start + k] += odd;
            }
        }
    }
}

/* exp(-i pi part / whole) */
static double complex half_turns(size_t part, size_t whole) {
    return cexp(-I * M_PI * (double)part / (double)whole);
}

static void plan_chirp(Fft *fft) {
    for (size_t k = 0; k < fft->size; k++)
        fft->filter[k] = 0;
    /* k squared is kept modulo a full turn, so that the angle stays exact. */
    for (size_t k = 0, square = 0; k < fft->length; square = (square + 2 * k + 1) % (2 * fft->length), k++) {
        fft->chirp[k] = half_turns(square, fft->length);
        fft->filter[k] = fft->filter[(fft->size - k) % fft->size] = conj(fft->chirp[k]) / (double)fft->size;
    }
    radix_two(fft, fft->filter);
}

Status fft_plan(Ctx *cx, size_t length, Fft *fft) {
    if (length > INT32_MAX)
        return FAIL(&cx->err, ERR_LIMIT, "a transform of %zu points is too long", length);
    bool direct = (length & (length - 1)) == 0;
    *fft = (Fft){.length = length, .size = 1};
    while (fft->size < (direct ? length : 2 * length - 1))
        fft->size *= 2;
    NEED(cx, fft->values = ctx_scratch(cx, fft->size, sizeof(double complex)));
    NEED(cx, fft->roots = ctx_scratch(cx, fft->size / 2, sizeof(double complex)));
    for (size_t k = 0; k < fft->size / 2; k++)
        fft->roots[k] = half_turns(2 * k, fft->size);
    if (direct)
        return OK;
    NEED(cx, fft->chirp = ctx_scratch(cx, length, sizeof(double complex)));
    NEED(cx, fft->filter = ctx_scratch(cx, fft->size, sizeof(double complex)));
    plan_chirp(fft);
    return OK;
}

void fft_forward(const Fft *fft) {
    double complex *x = fft->values;
    if (!fft->chirp) {
        radix_two(fft, x);
        return;
    }
    bool real = true;
    for (size_t k = 0; k < fft->length; k++)
        real &= cimag(x[k]) == 0;
    for (size_t k = 0; k < fft->size; k++)
        x[k] = k < fft->length ? x[k] * fft->chirp[k] : 0;
    radix_two(fft, x);
    for (size_t k = 0; k < fft->size; k++)
        x[k] = conj(x[k] * fft->filter[k]);
    radix_two(fft, x);
    for (size_t k = 0; k < fft->length; k++)
        x[k] = conj(x[k]) * fft->chirp[k];
    /* These bins of a real signal are real. Noise in them would turn a phase of pi into -pi. */
    if (real)
        x[0] = creal(x[0]);
    if (real && fft->length % 2 == 0)
        x[fft->length / 2] = creal(x[fft->length / 2]);
}

void fft_inverse(const Fft *fft) {
    for (size_t k = 0; k < fft->length; k++)
        fft->values[k] = conj(fft->values[k]);
    fft_forward(fft);
    for (size_t k = 0; k < fft->length; k++)
        fft->values[k] = conj(fft->values[k]) / (double)fft->length;
}
