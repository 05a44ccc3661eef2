/* Building a twin: lowering the model step by step, then dropping what nothing reads. */
#include "twin/lowerer.h"
#include "twin/stored.h"

static void lowerer_close(Lowerer *lowerer) {
    builder_close(&lowerer->builder);
    vec_free(&lowerer->sites);
    vec_free(&lowerer->named);
    vec_free(&lowerer->lowered);
    table_free(&lowerer->decoded);
}

bool lowerer_ok(Lowerer *lowerer, Status status) {
    if (lowerer->status == OK)
        lowerer->status = status;
    return lowerer->status == OK;
}

int emit_slot(Lowerer *lowerer, SlotKind kind, int name, Value *constant) {
    const Slot *own = &lowerer->model->slots[name];
    int slot;
    bool added = lowerer_ok(
        lowerer, builder_add_slot(&lowerer->builder, (Slot){kind, own->name, own->path, constant}, &slot));
    return added && lowerer_ok(lowerer, vec_push(&lowerer->named, name, &lowerer->cx->err)) ? slot : FAILED;
}

int emit_site(Lowerer *lowerer, int slot, Site site) {
    site.slot = slot;
    site.original = -1;
    return lowerer_ok(lowerer, vec_push(&lowerer->sites, site, &lowerer->cx->err)) ? slot : FAILED;
}

int emit_step(Lowerer *lowerer, Step step, const Step *source, const int *inputs, int count) {
    Ctx *cx = lowerer->cx;
    int *slots = CTX_NEW(cx, int, (size_t)(count + step.output_count) + 1);
    if (!lowerer_ok(lowerer, slots ? OK : ctx_failure(cx)))
        return FAILED;
    bool recast = step.node != source->node;
    while (recast && count && inputs[count - 1] == -1)
        count--;
    if (recast && !lowerer_ok(lowerer, step_set_inputs(cx, &step, inputs, count)))
        return FAILED;
    for (int k = 0; k < count; k++)
        slots[k] = inputs[k];
    for (int k = 0; k < step.output_count; k++)
        slots[count + k] = step.outputs[k] < 0 ? -1 : emit_slot(lowerer, SLOT_RESULT, step.outputs[k], NULL);
    step.inputs = slots, step.input_count = count, step.outputs = slots + count;
    lowerer_ok(lowerer, vec_push(&lowerer->builder.steps, step, &cx->err));
    lowerer_ok(lowerer, vec_push(&lowerer->lowered, (int)(source - lowerer->model->steps), &cx->err));
    return lowerer->status == OK ? step_output(&step, 0) : FAILED;
}

Step step_as(Lowerer *lowerer, const char *domain, const char *op_type) {
    enum { LEAST_OPSET = 13 }; /* the lowerings are written for the operators as they are since then */
    Step step = *lowerer->step;
    int opset = *domain ? 1 : MAX(LEAST_OPSET, opsets_version(&lowerer->model->model->opsets, ""));
    step.body_count = 0;
    if (lowerer_ok(lowerer, step_recast(lowerer->cx, &step, op_find(domain, op_type, opset))))
        lowerer_ok(lowerer, step_set_outputs(lowerer->cx, &step, step.outputs, 1));
    return step;
}

void step_put(Lowerer *lowerer, Step *step, Attr attr) {
    lowerer_ok(lowerer, step_set_attr(lowerer->cx, step, attr));
}

int emit_forward(Lowerer *lowerer, int slot) {
    Step step = *lowerer->step;
    step.forwards = true, step.def = NULL, step.output_count = 1, step.body_count = 0;
    return emit_step(lowerer, step, lowerer->step, &slot, 1);
}

void lowerer_yield(Lowerer *lowerer, int slot) {
    lowerer->literal[lowerer->step->outputs[0]] = slot;
}

/* A Constant node becomes a constant, so that it does not matter how a file stores its weights. */
static Status fold_constant(Lowerer *lowerer, const Step *step) {
    CTX_SCOPE(lowerer->cx);
    Value *value;
    TRY(step_run(lowerer->cx, step, NULL, &value));
    NEED(lowerer->cx, ctx_keep(lowerer->cx, value));
    lowerer_yield(lowerer, narrow_source(lowerer, step->outputs[0], value));
    return OK;
}

static Status lower_step(Lowerer *lowerer, const Step *step) {
    CTX_SCOPE(lowerer->cx);
    lowerer->step = step;
    if (step_is(step, "Constant") && step->def && step_output(step, 0) >= 0)
        return fold_constant(lowerer, step);
    narrow_copy(lowerer);
    if (step_output(step, 0) >= 0 && lowerer->status == OK)
        lowering_apply(lowerer);
    if (lowerer->status == OK)
        narrow_mark_results(lowerer);
    return ctx_check_time(lowerer->cx);
}

static Status lower_all(Lowerer *lowerer) {
    const Plan *model = lowerer->model;
    for (int slot = 0; slot < model->slot_count; slot++) {
        lowerer->encoded[slot].real = -1;
        lowerer->twin->encodings[slot] = ENCODING(-1, -1, 0);
        if (model->slots[slot].constant)
            lowerer->literal[slot] = narrow_source(lowerer, slot, model->slots[slot].constant);
    }
    for (int k = 0; k < model->input_count; k++)
        lowerer->literal[model->inputs[k]] = narrow_source(lowerer, model->inputs[k], NULL);
    for (int index = 0; index < model->step_count && lowerer->status == OK; index++)
        TRY(lower_step(lowerer, &model->steps[index]));
    return lowerer->status;
}

/* Gives each slot that stays its new number, and the others -1. If nothing was lowered, everything stays. */
static int number_slots(const Lowerer *lowerer, int *numbers) {
    const PlanBuilder *all = &lowerer->builder;
    for (size_t slot = 0; slot < all->slots.count; slot++)
        numbers[slot] = lowerer->twin->is_model || all->slots.items[slot].kind == SLOT_INPUT;
    for (int k = 0; k < lowerer->model->output_count; k++)
        numbers[lowerer->literal[lowerer->model->outputs[k].slot]] = true;
    for (size_t index = all->steps.count; index-- > 0;) {
        const Step *step = &all->steps.items[index];
        bool read = false;
        EACH_OUTPUT (slot, step)
            read |= numbers[slot];
        EACH_OUTPUT (slot, step)
            numbers[slot] = read;
        EACH_INPUT (slot, step)
            numbers[slot] |= read;
    }
    int count = 0;
    for (size_t slot = 0; slot < all->slots.count; slot++)
        numbers[slot] = numbers[slot] ? count++ : -1;
    return count;
}

static void renumber(int *slots, int count, const int *numbers) {
    for (int k = 0; k < count; k++)
        slots[k] = slots[k] >= 0 ? numbers[slots[k]] : -1;
}

static Status keep_plan(Lowerer *lowerer, const int *numbers) {
    Ctx *cx = lowerer->cx;
    Twin *twin = lowerer->twin;
    LOCAL_BUILDER(kept, cx);
    for (size_t old = 0; old < lowerer->builder.slots.count; old++) {
        int slot;
        if (numbers[old] < 0)
            continue;
        TRY(builder_add_slot(&kept, lowerer->builder.slots.items[old], &slot));
        twin->named[slot] = lowerer->named.items[old];
    }
    VEC_EACH (step, &lowerer->builder.steps) {
        bool read = false;
        renumber((int *)step->inputs, step->input_count, numbers);
        renumber((int *)step->outputs, step->output_count, numbers);
        EACH_OUTPUT (slot, step)
            read = true;
        twin->lowered[kept.steps.count] = lowerer->lowered.items[step - lowerer->builder.steps.items];
        if (read)
            TRY(vec_push(&kept.steps, *step, &cx->err));
    }
    for (int k = 0; k < lowerer->model->output_count; k++) {
        PlanOutput output = lowerer->model->outputs[k];
        output.slot = numbers[lowerer->literal[output.slot]];
        TRY(vec_push(&kept.outputs, output, &cx->err));
    }
    return builder_finish(&kept, lowerer->model->model, &twin->plan);
}

static int site_order(const void *a, const void *b) {
    return ((const Site *)a)->slot - ((const Site *)b)->slot;
}

static void keep_sites(Lowerer *lowerer, const int *numbers) {
    Twin *twin = lowerer->twin;
    VEC_EACH (site, &lowerer->sites)
        if ((site->slot = numbers[site->slot]) >= 0)
            twin->sites[twin->site_count++] = *site;
    qsort(twin->sites, (size_t)twin->site_count, sizeof(Site), site_order);
    for (int k = 0; k < twin->site_count; k++)
        twin->site_at[twin->sites[k].slot] = k;
}

static Status finish(Lowerer *lowerer) {
    Ctx *cx = lowerer->cx;
    CTX_SCOPE(cx);
    Twin *twin = lowerer->twin;
    int *numbers = ctx_scratch(cx, lowerer->builder.slots.count + 1, sizeof(int));
    NEED(cx, numbers);
    int count = number_slots(lowerer, numbers);
    twin->named = indices_new(cx, count);
    twin->site_at = indices_new(cx, count);
    twin->corrects = indices_new(cx, count);
    twin->lowered = indices_new(cx, (int)lowerer->builder.steps.count);
    twin->sites = CTX_NEW(cx, Site, lowerer->sites.count + 1);
    NEED(cx, twin->named && twin->site_at && twin->corrects && twin->lowered && twin->sites);
    TRY(keep_plan(lowerer, numbers));
    keep_sites(lowerer, numbers);
    renumber(twin->slot_of, lowerer->model->slot_count, numbers);
    for (int slot = 0; slot < lowerer->model->slot_count; slot++) {
        if (twin->slot_of[slot] >= 0)
            continue;
        twin->slot_of[slot] = numbers[lowerer->literal[slot]];
        twin->encodings[slot] = ENCODING(-1, -1, 0);
    }
    return OK;
}

Status twin_build(Ctx *cx, const Plan *model, const Plan *other, Twin *twin) {
    size_t count = (size_t)model->slot_count + 1;
    *twin = (Twin){model, .slot_of = indices_new(cx, model->slot_count),
                   .encodings = CTX_NEW(cx, Encoding, count)};
    CLEANUP(lowerer_close)
    Lowerer lowerer = {cx,
                       model,
                       twin,
                       .builder = {cx},
                       .literal = indices_new(cx, model->slot_count),
                       .encoded = CTX_NEW(cx, Encoded, count)};
    NEED(cx, twin->slot_of && twin->encodings && lowerer.literal && lowerer.encoded);
    bool narrow = model_has_narrow(model);
    if (narrow || (other && model_has_narrow(other)))
        TRY(plan_infer(cx, model, &lowerer.types));
    TRY(lower_all(&lowerer));
    twin->is_model = !narrow && !lowerer.sites.count && !lowerer.decoded.count;
    return finish(&lowerer);
}

Status twin_of_body(Ctx *cx, const Plan *body, const Plan **plan) {
    Twin twin;
    TRY(twin_build(cx, body, NULL, &twin));
    *plan = twin.is_model ? body : twin.plan;
    return twin_keep_stored(cx, &twin, 0);
}

static bool bodies_round(const Step *step) {
    for (int k = 0; k < step->body_count; k++) {
        const Plan *body = step->bodies[k];
        if (model_has_narrow(body))
            return true;
        for (const Step *inner = body->steps; inner < body->steps + body->step_count; inner++)
            if ((step_flags(inner) & OP_QUANTISED) || bodies_round(inner))
                return true;
    }
    return false;
}

bool twin_step_rounds(const Twin *twin, const Step *step) {
    if (step_is(step, "Cast"))
        return dtype_is_narrow(dtype_of_code(node_attr(step->node, "to")->i));
    if (step_is(step, "DequantizeLinear") ||
        (step_is(step, "DynamicQuantizeLinear") && !twin->plan->slots[step->outputs[0]].reader_count))
        return false;
    return (step_flags(step) & OP_QUANTISED) || bodies_round(twin_source(twin, step));
}
