/* Running one step. */
#include "eval/control.h"

const char *step_label(const Step *step) {
    const Node *node = step->node;
    return *node->name || !node->output_count ? node->name : node->outputs[0];
}

const char *path_join(Ctx *cx, const char *outer, const char *inner) {
    if (!outer || !inner)
        return NULL;
    if (!*outer || !*inner)
        return *outer ? outer : inner;
    return ctx_printf(cx, "%s/%s", outer, inner);
}

void step_describe(const Step *step, Text *text) {
    text_printf(text, "%s '%s'", step->node->op_type, step_label(step));
    if (*step->path)
        text_printf(text, " in %s", step->path);
}

static void blame_step(Ctx *cx, const Step *step, Value *const *inputs) {
    enum { MOST_SHOWN = 6 };
    static const char *const kinds[] = {
        [VALUE_TENSOR] = "", [VALUE_SEQUENCE] = "sequence of ", [VALUE_MAP] = "map to "};
    LOCAL_TEXT(where);
    step_describe(step, &where);
    for (int k = 0; k < MIN(step->node->input_count, MOST_SHOWN); k++) {
        const Value *x = inputs[k];
        text_add(&where, k ? ", " : " on ");
        if (!x || x->kind == VALUE_NONE)
            text_add(&where, "nothing");
        else
            text_printf(&where, "%s%s%s", kinds[x->kind], dtype_name(x->dtype), shape_text(&x->shape).text);
    }
    error_prefix(&cx->err, "%s", text_string(&where));
}

/* Runs the op in a scope of its own, so that its scratch ends here. The outputs are retained. */
static Status run_in_scope(Op *op) {
    CTX_SCOPE(op->cx);
    TRY(op_execute(op));
    for (int k = 0; k < op->out_count; k++)
        value_retain(op->out[k]);
    return OK;
}

uint64_t step_draw(const Step *step) {
    step = step->draws_like ? step->draws_like : step;
    return hash_text(step->node->outputs[0], hash_text(step->path, 0));
}

Status step_run(Ctx *cx, const Step *step, Value *const *inputs, Value **outputs) {
    if (step->forwards) {
        for (int k = 0; k < step->output_count; k++)
            outputs[k] = inputs[k];
        return OK;
    }
    TRY(ctx_check_time(cx));
    TRY(vec_reserve(&cx->held, cx->held.count + (size_t)step->output_count, &cx->err));
    Op op = {cx,      step->def,         step->node,         step->opset, inputs,
             outputs, step->input_count, step->output_count, .step = step};
    if (step->def && (step->def->flags & OP_RANDOM))
        op.seed = hash_mix(cx->seed, step_draw(step));
    Status status = step->def ? run_in_scope(&op) : UNSUPPORTED(cx, "the operator is not supported");
    if (status != OK) {
        blame_step(cx, step, inputs);
        return status;
    }
    for (int k = 0; k < step->output_count; k++)
        ctx_hold(cx, outputs[k]); /* room was reserved */
    cx->elements +=
        step->output_count && outputs[0] && outputs[0]->kind == VALUE_TENSOR ? outputs[0]->count : 0;
    return cx->most_elements && cx->elements > cx->most_elements ? INVALID(cx, "it takes too much work") : OK;
}

static bool slots_same(const int *a, const int *b, int count) {
    return !count || memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

static bool step_same(const Step *a, const Step *b) {
    if (a->def != b->def || a->forwards != b->forwards || (!a->def && !a->forwards) ||
        a->input_count != b->input_count || a->output_count != b->output_count ||
        !slots_same(a->inputs, b->inputs, a->input_count) ||
        !slots_same(a->outputs, b->outputs, a->output_count))
        return false;
    int cursor = 0;
    return a->forwards ||
           (!op_next_differing_attr(a->def, a->node, b->def, b->node, &cursor) && step_same_bodies(a, b));
}

static bool plan_same(const Plan *a, const Plan *b) {
    if (a->slot_count != b->slot_count || a->step_count != b->step_count ||
        a->input_count != b->input_count || a->output_count != b->output_count)
        return false;
    for (int k = 0; k < a->slot_count; k++)
        if (!value_identical(a->slots[k].constant, b->slots[k].constant))
            return false;
    for (int k = 0; k < a->output_count; k++)
        if (a->outputs[k].slot != b->outputs[k].slot)
            return false;
    for (int k = 0; k < a->step_count; k++)
        if (!step_same(&a->steps[k], &b->steps[k]))
            return false;
    return true;
}

bool step_same_bodies(const Step *a, const Step *b) {
    for (int k = 0; k < a->body_count; k++) {
        const Plan *other = step_body(b, step_body_name(a, k));
        if (!other || !plan_same(a->bodies[k], other))
            return false;
    }
    return a->body_count == b->body_count;
}
