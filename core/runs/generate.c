#include "runs/generate.h"

#include "base/rng.h"

struct Generator {
    Run *run;
    const Inlets *inlets;
};

Status generator_open(Run *run, const Inlets *inlets, Generator **generator) {
    NEED(run->cx, *generator = CTX_NEW(run->cx, Generator, 1));
    **generator = (Generator){run, inlets};
    return OK;
}

Status generator_fill(const Generator *generator, int index, Value **values, json_t *record, json_t *details,
                      const char **label) {
    Ctx *cx = generator->run->cx;
    bool ramp = generator->run->options->fill == FILL_RAMP;
    Rng rng = {hash_mix(cx->seed, (uint64_t)index)};
    (void)record, (void)details;
    for (int i = 0; i < generator->inlets->count; i++) {
        const Port *port = &generator->inlets->ports[i];
        Shape shape = port->type->shape;
        if (values[i])
            continue;
        if (port->type->kind != VALUE_TENSOR || shape.rank < 0 || !dtype_in(port->type->dtype, TYPES_REAL))
            return UNSUPPORTED(cx, "input '%s' cannot be generated; give it in a file", port->name);
        for (int axis = 0; axis < shape.rank; axis++)
            if (!dim_known(shape.dims[axis]))
                shape.dims[axis] = ramp ? (axis ? 16 : 1) : 2 + 5 * axis;
        Tensor *x = values[i] = ctx_keep(cx, tensor_new(cx, port->type->dtype, &shape));
        NEED(cx, x);
        bool real = dtype_is_float(x->dtype);
        for (size_t k = 0; k < x->count; k++)
            tensor_set(x, k, ramp ? (double)k / (real ? (double)x->count : 1) : real ? rng_normal(&rng) : 1);
    }
    NEED(cx, *label = ctx_printf(cx, "generated sample %d", index));
    return OK;
}
