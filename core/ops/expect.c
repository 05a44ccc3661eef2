#include "ops/expect.h"

#include <inttypes.h>

Status expect_rank(Ctx *cx, const Tensor *x, const char *name, int least, int most) {
    if (!x || (x->shape.rank >= least && x->shape.rank <= most))
        return OK;
    if (least == most)
        return INVALID(cx, "%s must have rank %d, not %d", name, least, x->shape.rank);
    return INVALID(cx, "%s must have a rank from %d to %d, not %d", name, least, most, x->shape.rank);
}

Status expect_shape(Ctx *cx, const Tensor *x, const char *name, const Shape *shape) {
    if (!x)
        return OK;
    bool fits = x->shape.rank == shape->rank;
    for (int k = 0; fits && k < shape->rank; k++)
        fits = dim_compatible(x->shape.dims[k], shape->dims[k]);
    if (fits)
        return OK;
    return INVALID(cx, "%s must have shape %s, not %s", name, shape_text(shape).text,
                   shape_text(&x->shape).text);
}

Status expect_broadcast(Ctx *cx, const Tensor *x, const char *name, const Shape *shape) {
    if (!x || shape_broadcasts_to(&x->shape, shape))
        return OK;
    return INVALID(cx, "%s has shape %s, which does not broadcast to %s", name, shape_text(&x->shape).text,
                   shape_text(shape).text);
}

Status expect_size(Ctx *cx, const char *name, int64_t value, int64_t least) {
    if (value >= least && value <= SAFE_SIZE)
        return OK;
    return INVALID(cx, "%s must be from %" PRId64 " to %d, not %" PRId64, name, least, SAFE_SIZE, value);
}

Status expect_groups(Ctx *cx, const char *things, int64_t count, int64_t groups) {
    if (dim_known(count) && count % groups)
        return INVALID(cx, "%" PRId64 " %s cannot be split into %" PRId64 " groups", count, things, groups);
    return OK;
}

Status refuse_attribute(const Op *op, const char *name) {
    return op_int(op, name) ? UNSUPPORTED(op->cx, "the attribute %s is not supported", name) : OK;
}

Status refuse_input(const Op *op, int index, const char *name) {
    return op_input(op, index) ? UNSUPPORTED(op->cx, "the input %s is not supported", name) : OK;
}
