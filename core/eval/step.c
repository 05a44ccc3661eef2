/* Running one step. */
#include "eval/plan.h"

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
        op.seed = hash_text(step->node->outputs[0], hash_text(step->path, cx->seed));
    Status status = step->def ? run_in_scope(&op) : UNSUPPORTED(cx, "the operator is not supported");
    if (status != OK) {
        blame_step(cx, step, inputs);
        return status;
    }
    for (int k = 0; k < step->output_count; k++)
        ctx_hold(cx, outputs[k]); /* room was reserved */
    return OK;
}
