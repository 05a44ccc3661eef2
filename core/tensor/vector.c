#include "tensor/vector.h"

#include <math.h>
#include <string.h>

#include "base/platform.h"

/* libmvec gained erf and tanh in glibc 2.35. */
#if DISPATCHES && defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 35)
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

/* libmvec has no header: these are its names under the x86-64 vector function ABI. */
__m256 libmvec_exp(__m256 x) __asm__("_ZGVdN8v_expf");
__m256 libmvec_log(__m256 x) __asm__("_ZGVdN8v_logf");
__m256 libmvec_erf(__m256 x) __asm__("_ZGVdN8v_erff");
__m256 libmvec_tanh(__m256 x) __asm__("_ZGVdN8v_tanhf");

/* libmvec leaves underflow to scalar code, 15 times slower, and attention masks are full of it. */
AVX2 static inline __m256 masked_exp(__m256 x) {
    __m256 vanishes = _mm256_cmp_ps(x, _mm256_set1_ps(-104), _CMP_LT_OQ);
    return _mm256_andnot_ps(vanishes, libmvec_exp(_mm256_andnot_ps(vanishes, x)));
}

AVX2 static void apply_wide(__m256 (*function)(__m256), float *out, const float *in, size_t count) {
    size_t k = 0;
    for (; k + 8 <= count; k += 8)
        _mm256_storeu_ps(out + k, function(_mm256_loadu_ps(in + k)));
    if (k < count) {
        float tail[8] = {1, 1, 1, 1, 1, 1, 1, 1};
        memcpy(tail, in + k, (count - k) * sizeof(float));
        _mm256_storeu_ps(tail, function(_mm256_loadu_ps(tail)));
        memcpy(out + k, tail, (count - k) * sizeof(float));
    }
}

#define APPLY(wide, scalar)                                                                                  \
    (__builtin_cpu_supports("avx2") ? apply_wide(wide, out, in, count) : apply_scalar(scalar, out, in, count))
#else
#define APPLY(wide, scalar) apply_scalar(scalar, out, in, count)
#endif

static void apply_scalar(float (*function)(float), float *out, const float *in, size_t count) {
    for (size_t k = 0; k < count; k++)
        out[k] = function(in[k]);
}

void vector_exp(float *out, const float *in, size_t count) {
    APPLY(masked_exp, expf);
}

void vector_log(float *out, const float *in, size_t count) {
    APPLY(libmvec_log, logf);
}

void vector_erf(float *out, const float *in, size_t count) {
    APPLY(libmvec_erf, erff);
}

void vector_tanh(float *out, const float *in, size_t count) {
    APPLY(libmvec_tanh, tanhf);
}
