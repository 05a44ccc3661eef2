#include "tensor/keys.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/lane.h"

#define SIGN_BIT ((uint64_t)1 << 63)

static uint64_t float_order_key(double value) {
    if (isnan(value))
        return UINT64_MAX;
    if (value == 0)
        return SIGN_BIT;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

uint64_t *tensor_order_keys(Ctx *cx, Tensor *x) {
    uint64_t *keys = x ? ctx_scratch(cx, x->count, sizeof *keys) : NULL;
    if (!keys)
        return NULL;
    Lane lane = dtype_is_float(x->dtype) ? LANE_F64 : x->dtype == DT_U64 ? LANE_U64 : LANE_I64;
    for (size_t at = 0; at < x->count; at += LANE_BLOCK) {
        size_t count = MIN(LANE_BLOCK, x->count - at);
        LaneBlock block;
        lane_load(lane, &block, x->dtype, tensor_at(x, at), 1, count);
        for (size_t k = 0; k < count; k++)
            keys[at + k] = lane == LANE_F64   ? float_order_key(block.f64[k])
                           : lane == LANE_I64 ? block.u64[k] ^ SIGN_BIT
                                              : block.u64[k];
    }
    return keys;
}

uint64_t *tensor_hashes(Ctx *cx, Tensor *x) {
    if (!x)
        return NULL;
    bool text = x->dtype == DT_STRING;
    uint64_t *hashes = text ? ctx_scratch(cx, x->count, sizeof *hashes) : tensor_order_keys(cx, x);
    const Str *strings = x->data;
    for (size_t k = 0; hashes && k < x->count; k++)
        hashes[k] = text ? hash_bytes(strings[k].bytes, strings[k].length, 0) : hash_mix(0, hashes[k]);
    return hashes;
}
