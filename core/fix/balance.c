#include "fix/balance.h"

#include <math.h>

#include "base/checked.h"
#include "tensor/axes.h"
#include "tensor/calc.h"
#include "tensor/move.h"

/* One output channel. Errors are in steps. */
typedef struct Channel {
    float *codes, *errors;
    float *sums; /* of the errors, by kernel */
    size_t kernels, kernel_size;
    float lowest, highest; /* code */
} Channel;

/* The element of a kernel that errs most towards `sign` and has room to go back; or SIZE_MAX. */
static size_t nearest_tie(const Channel *channel, size_t kernel, float sign) {
    size_t best = SIZE_MAX;
    float largest = 0, end = sign > 0 ? channel->lowest : channel->highest;
    for (size_t k = kernel * channel->kernel_size; k < (kernel + 1) * channel->kernel_size; k++)
        if (sign * channel->errors[k] > largest && channel->codes[k] != end)
            best = k, largest = sign * channel->errors[k];
    return best;
}

/* Rounds one element of a kernel the other way, against `sign`. False if none can be. */
static bool flip(Channel *channel, size_t kernel, float sign) {
    size_t k = nearest_tie(channel, kernel, sign);
    if (k != SIZE_MAX)
        channel->codes[k] -= sign, channel->errors[k] -= sign, channel->sums[kernel] -= sign;
    return k != SIZE_MAX;
}

static float balance_kernel(Channel *channel, size_t kernel) {
    float *sum = &channel->sums[kernel];
    *sum = 0;
    for (size_t k = 0; k < channel->kernel_size; k++)
        *sum += channel->errors[kernel * channel->kernel_size + k];
    while (fabsf(*sum) > 0.5F && flip(channel, kernel, copysignf(1, *sum)))
        continue;
    return *sum;
}

/* Chance leaves a sum of about the root of the kernels' number. One far beyond that comes from clipping, and
 * is left, so that the time stays bounded. */
static void balance_channel(Channel *channel) {
    float total = 0;
    for (size_t kernel = 0; kernel < channel->kernels; kernel++)
        total += balance_kernel(channel, kernel);
    float sign = copysignf(1, total), most = sqrtf((float)channel->kernels);
    for (int flips = (int)fminf(rintf(fabsf(total)), most); flips > 0; flips--) {
        size_t worst = 0;
        for (size_t kernel = 1; kernel < channel->kernels; kernel++)
            worst = sign * channel->sums[kernel] > sign * channel->sums[worst] ? kernel : worst;
        if (!flip(channel, worst, sign))
            channel->sums[worst] = 0;
    }
}

/* A copy in float32, with the output channels first. */
static Tensor *by_channel(Ctx *cx, Tensor *x, int axis) {
    x = tensor_cast(cx, axis ? tensor_transpose(cx, x, (int[]){1, 0}) : x, DT_F32);
    return x ? tensor_from(cx, DT_F32, &x->shape, x->data) : NULL;
}

Tensor *balance_codes(Ctx *cx, const Quantised *rounded, Tensor *weight, int axis) {
    Tensor *real = tensor_dequantise(cx, rounded->values, rounded->scale, rounded->zero, DT_F32);
    Tensor *errors = by_channel(cx, calc_div(cx, calc_sub(cx, real, weight), rounded->scale), axis);
    Tensor *codes = errors ? by_channel(cx, rounded->values, axis) : NULL;
    if (!codes)
        return NULL;
    const Shape *shape = &codes->shape;
    Channel channel = {codes->data,
                       errors->data,
                       ctx_scratch(cx, (size_t)shape->dims[1], sizeof(float)),
                       (size_t)shape->dims[1],
                       (size_t)shape_product(shape, 2, shape->rank),
                       INFINITY,
                       -INFINITY};
    if (!channel.sums)
        return NULL;
    for (const float *code = channel.codes; code < channel.codes + codes->count; code++)
        channel.lowest = MIN(channel.lowest, *code), channel.highest = MAX(channel.highest, *code);
    for (int64_t k = 0; k < shape->dims[0]; k++) {
        balance_channel(&channel);
        channel.codes += channel.kernels * channel.kernel_size;
        channel.errors += channel.kernels * channel.kernel_size;
    }
    codes = tensor_cast(cx, codes, rounded->values->dtype);
    return axis ? tensor_transpose(cx, codes, (int[]){1, 0}) : codes;
}
