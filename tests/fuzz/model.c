/* Loads a model and runs it. Beside each real step, shape inference runs on blurred copies of the same
 * inputs, and must not contradict what happened. */
#include "fuzz.h"

#include "eval/stepper.h"
#include "model/codec.h"

/* Here the symbol number k always stands for the size k. */
static int64_t blur_size(Rng *rng, int64_t size) {
    if (size < 1 || size >= MAX_SYMBOLS || pick(rng, 2))
        return size;
    return pick(rng, 3) ? DIM_UNKNOWN - 1 - size : DIM_UNKNOWN;
}

static bool size_fits(int64_t inferred, int64_t real) {
    return inferred == real || inferred == DIM_UNKNOWN ||
           (!dim_known(inferred) && DIM_UNKNOWN - 1 - inferred == real);
}

/* Something that inference might know of the value. */
static Value *blur(Ctx *cx, Rng *rng, Value *x) {
    size_t how = pick(rng, 12);
    if (how < 4 || x->kind == VALUE_MAP || x->kind == VALUE_NONE)
        return x;
    if (how == 4)
        return tensor_abstract(cx, DT_UNKNOWN, SHAPE_UNKNOWN);
    if (x->kind == VALUE_SEQUENCE)
        return value_sequence(cx, x->dtype, NULL, 0);
    if (how < 8 && x->dtype == DT_I64 && x->count <= MAX_RANK) {
        Tensor *sizes = tensor_new(cx, DT_I64, &x->shape);
        for (size_t k = 0; sizes && k < x->count; k++)
            ((int64_t *)sizes->data)[k] = blur_size(rng, tensor_get_int(x, k));
        return sizes;
    }
    Shape shape = how == 8 ? *SHAPE_UNKNOWN : x->shape;
    for (int k = 0; how > 9 && k < shape.rank; k++)
        shape.dims[k] = blur_size(rng, shape.dims[k]);
    return tensor_abstract(cx, x->dtype, &shape);
}

static bool inference_fits(const Value *inferred, const Value *real) {
    if (inferred->kind != real->kind)
        return real->kind == VALUE_NONE || (inferred->dtype == DT_UNKNOWN && value_is_abstract(inferred));
    if (real->kind != VALUE_TENSOR)
        return value_is_abstract(inferred) || inferred->count == real->count;
    bool fits = (inferred->dtype == DT_UNKNOWN || inferred->dtype == real->dtype) &&
                (inferred->shape.rank == RANK_UNKNOWN || inferred->shape.rank == real->shape.rank);
    for (int k = 0; fits && k < inferred->shape.rank; k++)
        fits = size_fits(inferred->shape.dims[k], real->shape.dims[k]);
    for (size_t k = 0; fits && real->dtype == DT_I64 && k < inferred->count; k++)
        fits = size_fits(tensor_get_int(inferred, k), tensor_get_int(real, k));
    return fits;
}

/* Inference may take a real number in the range of the symbols for one of them. */
static bool resembles_symbols(const Value *x) {
    for (size_t k = 0; x && x->kind == VALUE_TENSOR && x->dtype == DT_I64 && k < x->count; k++)
        if (!dim_known(tensor_get_int(x, k)))
            return true;
    return false;
}

static void infer_step(const Stepper *stepper, const Step *step, bool ran, Rng *rng) {
    Ctx *cx = stepper->cx;
    CTX_SCOPE(cx);
    Value **in = ctx_scratch(cx, (size_t)step->input_count + (size_t)step->output_count, sizeof(Value *));
    if (!in)
        return;
    for (int k = 0; k < step->input_count; k++) {
        Value *real = in[k] = step->inputs[k] >= 0 ? stepper_value(stepper, step->inputs[k]) : NULL;
        ran &= !resembles_symbols(real);
        if (real && !(in[k] = blur(cx, rng, real)))
            return;
    }
    Op op = {cx,
             step->def,
             step->node,
             step->opset,
             in,
             in + step->input_count,
             step->input_count,
             step->output_count,
             .inferring = true,
             .step = step};
    if (op_execute(&op) != OK)
        return;
    for (int k = 0; ran && k < step->output_count; k++) {
        const Value *real = step->outputs[k] >= 0 ? stepper_value(stepper, step->outputs[k]) : NULL;
        EXPECT(!real || inference_fits(op.out[k], real), "%s: output %d is inferred as %s%s but is %s%s",
               step->node->op_type, k, dtype_name(op.out[k]->dtype), shape_text(&op.out[k]->shape).text,
               dtype_name(real->dtype), shape_text(&real->shape).text);
    }
}

static void check_results(const Stepper *stepper, const Step *step) {
    for (int k = 0; k < step->output_count; k++) {
        const Value *result = step->outputs[k] >= 0 ? stepper_value(stepper, step->outputs[k]) : NULL;
        if (step->outputs[k] < 0)
            continue;
        EXPECT(result && !value_is_abstract(result), "%s: output %d is missing", step->node->op_type, k);
        value_inspect(result);
    }
}

static Value *make_input(Ctx *cx, const Type *type) {
    if (type && type->kind == VALUE_SEQUENCE) {
        Value *item = make_input(cx, type->element);
        return item ? value_sequence(cx, item->dtype, (Value *[]){item, item}, 2) : NULL;
    }
    if (type && type->kind == VALUE_MAP)
        return value_map(cx, tensor_zeros(cx, type->dtype == DT_STRING ? DT_STRING : DT_I64, SHAPE(1)),
                         tensor_zeros(cx, type->element ? type->element->dtype : DT_F32, SHAPE(1)));
    Shape shape = type && type->shape.rank != RANK_UNKNOWN ? type->shape : *SHAPE(2);
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = dim_known(shape.dims[k]) ? shape.dims[k] : 2;
    return tensor_zeros(cx, type && type->dtype ? type->dtype : DT_F32, &shape);
}

static Status run_plan(Ctx *cx, const Plan *plan, Rng *rng) {
    Value **inputs = CTX_NEW(cx, Value *, (size_t)plan->input_count);
    NEED(cx, inputs);
    for (int k = 0; k < plan->input_count; k++)
        NEED(cx, inputs[k] = make_input(cx, plan->slots[plan->inputs[k]].type));
    Unrolled unrolled = {plan};
    if (pick(rng, 2))
        TRY(plan_unroll(cx, plan, inputs, &unrolled));
    LOCAL_STEPPER(stepper);
    TRY(stepper_open(&stepper, cx, unrolled.plan, inputs));
    while (!stepper_done(&stepper)) {
        const Step *step = &stepper.plan->steps[stepper.next];
        Status status = stepper_step(&stepper);
        EXPECT(status != ERR_NOT_KNOWN, "a real run stopped as inference does: %s", cx->err.message);
        if (succeeded(&cx->err, status))
            check_results(&stepper, step);
        for (int round = 0; round < 2 && !step->forwards && !step->body_count; round++)
            infer_step(&stepper, step, status == OK, rng);
        if (status != OK)
            break;
    }
    return OK;
}

void fuzz_model(Bytes input) {
    FUZZ_CONTEXT(cx);
    Rng rng = {hash_bytes(input.data, input.size, 0)};
    const Model *model;
    const Plan *plan;
    Value **inferred;
    if (!succeeded(&cx->err, model_decode(cx, input, &(ModelFiles){0}, &model)))
        return;
    if (succeeded(&cx->err, plan_build(cx, model, 0, &plan)))
        succeeded(&cx->err, run_plan(cx, plan, &rng));
    else if (!succeeded(&cx->err, plan_build(cx, model, PLAN_ALLOW_UNKNOWN, &plan)))
        return;
    succeeded(&cx->err, plan_infer(cx, plan, &inferred));
}
