/* From integer codes to the real values that they stand for. */
#include "twin/lowerer.h"

enum { LONGEST_CARRY = 64 }; /* steps that move codes between a quantiser and their reader */

static Tensor *constant_of(Lowerer *lowerer, int slot) {
    Tensor *value = NULL;
    return lowerer_ok(lowerer, model_constant(lowerer->cx, lowerer->model, slot, &value)) ? value : NULL;
}

bool lowerer_is_constant(Lowerer *lowerer, int slot) {
    CTX_SCOPE(lowerer->cx);
    return slot < 0 || constant_of(lowerer, slot);
}

static bool is_per_tensor(Lowerer *lowerer, Encoding encoding) {
    const Tensor *scale = constant_of(lowerer, encoding.scale);
    return !scale || scale->count == 1;
}

/* `absent` is the value that an omitted parameter has. */
static bool parameters_equal(Lowerer *lowerer, int a, int b, double absent) {
    if (a == b)
        return true;
    const Tensor *x = constant_of(lowerer, a), *y = constant_of(lowerer, b);
    if ((a >= 0 && !x) || (b >= 0 && !y) || (x && y && x->count != y->count))
        return false;
    for (size_t k = 0; k < (x ? x->count : y->count); k++)
        if ((x ? tensor_get(x, k) : absent) != (y ? tensor_get(y, k) : absent))
            return false;
    return true;
}

static bool encodings_equal(Lowerer *lowerer, Encoding a, Encoding b) {
    return parameters_equal(lowerer, a.scale, b.scale, 1) && parameters_equal(lowerer, a.zero, b.zero, 0) &&
           a.times == b.times && (is_per_tensor(lowerer, a) || (a.axis == b.axis && a.block == b.block));
}

static Tensor *recode_parameter(const Op *op, int index, const char *axis, double absent) {
    Tensor *parameter = op_input(op, index);
    if (!parameter)
        return tensor_scalar(op->cx, DT_F32, absent);
    return parameter_broadcast(op->cx, tensor_cast(op->cx, parameter, DT_F32), (int)op_int(op, axis), 0,
                               &op->in[0]->shape);
}

/* What is left of a quantiser and a reader that disagree, once the rounding is gone. */
static Status run_recode(Op *op) {
    Ctx *cx = op->cx;
    TRY(op_begin(op));
    Tensor *shift =
        calc_sub(cx, recode_parameter(op, 2, "from_axis", 0), recode_parameter(op, 4, "to_axis", 0));
    Tensor *codes = calc_add(cx, calc_div(cx, op->in[0], recode_parameter(op, 1, "from_axis", 1)), shift);
    return op_yield(op, 0, calc_mul(cx, codes, recode_parameter(op, 3, "to_axis", 1)));
}

static const OpDef recode = {"Recode", 1,          "rn?n?n?n?:r",
                             0,        run_recode, ATTRS(A_INT("from_axis", 1), A_INT("to_axis", 1))};

/* `scale` is the twin's slot for that of `to`. */
static int emit_recode(Lowerer *lowerer, Encoded from, Encoding to, int scale) {
    Step step = step_as(lowerer, "", "Identity");
    lowerer_ok(lowerer, step_recast(lowerer->cx, &step, &recode));
    step_put(lowerer, &step, attr_of_int("from_axis", from.encoding.axis));
    step_put(lowerer, &step, attr_of_int("to_axis", to.axis));
    return emit_step(lowerer, step, lowerer->step,
                     INPUTS(from.real, lowerer_literal(lowerer, from.encoding.scale),
                            lowerer_literal(lowerer, from.encoding.zero), scale,
                            lowerer_literal(lowerer, to.zero)));
}

/* For codes that come from outside, such as an input's: nothing is rounded here. */
static int emit_dequantise(Lowerer *lowerer, int codes, Encoding encoding) {
    Ctx *cx = lowerer->cx;
    int scale = lowerer_literal(lowerer, encoding.scale);
    if (scale == -1)
        scale = emit_slot(lowerer, SLOT_INITIALIZER, codes, ctx_keep(cx, tensor_scalar(cx, DT_F32, 1)));
    if (encoding.times >= 0)
        scale = EMIT(lowerer, "Mul", scale, lowerer_literal(lowerer, encoding.times));
    bool widened = lowerer->types && dtype_is_narrow(lowerer->types[codes]->dtype) && !encoding.block;
    if (widened || !step_is(lowerer->step,
                            "DequantizeLinear")) { /* other operators' parameters take more shapes than its */
        Step cast = step_as(lowerer, "", "Cast");
        step_put(lowerer, &cast, attr_of_int("to", DT_F32));
        int real = emit_step(lowerer, cast, lowerer->step, INPUTS(lowerer_literal(lowerer, codes)));
        return emit_recode(lowerer, (Encoded){real, ENCODING(-1, -1, 0)}, encoding, scale);
    }
    Step step = step_as(lowerer, "", "DequantizeLinear");
    step_put(lowerer, &step, attr_of_int("axis", encoding.axis));
    step_put(lowerer, &step, attr_of_int("block_size", encoding.block));
    step_put(lowerer, &step, (Attr){"output_dtype", ATTR_ABSENT});
    return emit_step(lowerer, step, lowerer->step,
                     INPUTS(lowerer_literal(lowerer, codes), scale, lowerer_literal(lowerer, encoding.zero)));
}

static int decode_within(Lowerer *lowerer, int codes, Encoding encoding, int depth);

/* The same move, of real values. */
static int emit_carry(Lowerer *lowerer, int codes, Encoding encoding, int depth) {
    const Step *step = slot_step(lowerer->model, codes);
    int position = slot_position(lowerer->model, codes), carried = step->forwards ? position : 0;
    int *inputs = ctx_scratch(lowerer->cx, (size_t)step->input_count, sizeof(int));
    if (!lowerer_ok(lowerer, inputs ? OK : ctx_failure(lowerer->cx)))
        return FAILED;
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = k == carried || step_is(step, "Concat")
                        ? decode_within(lowerer, step->inputs[k], encoding, depth - 1)
                        : lowerer_literal(lowerer, step->inputs[k]);
    if (emit_step(lowerer, *step, step, inputs, step->input_count) == FAILED)
        return FAILED;
    return lowerer->builder.steps.items[lowerer->builder.steps.count - 1].outputs[position];
}

static int decode_anew(Lowerer *lowerer, int codes, Encoding encoding, int depth) {
    Encoded encoded = lowerer->encoded[codes];
    const Step *step = slot_step(lowerer->model, codes);
    if (encoded.real >= 0 && encodings_equal(lowerer, encoded.encoding, encoding))
        return encoded.real;
    if (encoded.real >= 0 && !encoded.encoding.block && !encoding.block && encoding.times < 0)
        return emit_recode(lowerer, encoded, encoding, lowerer_literal(lowerer, encoding.scale));
    if (step && depth && step_carries(step) && is_per_tensor(lowerer, encoding))
        return emit_carry(lowerer, codes, encoding, depth);
    const Tensor *stored = constant_of(lowerer, codes);
    if (!stored || !lowerer_is_constant(lowerer, encoding.scale) ||
        !lowerer_is_constant(lowerer, encoding.zero) || !lowerer_is_constant(lowerer, encoding.times))
        return emit_dequantise(lowerer, codes, encoding);
    return emit_site(lowerer, emit_slot(lowerer, SLOT_INITIALIZER, codes, NULL),
                     (Site){stored->count > 1 ? SITE_WEIGHT : SITE_CONSTANT, GRID_LINEAR, stored->dtype,
                            .name = codes, .step = lowerer->step, encoding, .stored = true});
}

static int decode_within(Lowerer *lowerer, int codes, Encoding encoding, int depth) {
    if (codes < 0 || lowerer->status != OK)
        return codes < 0 ? -1 : FAILED;
    const int64_t parts[] = {codes,         encoding.scale, encoding.zero,
                             encoding.axis, encoding.block, encoding.times};
    uint64_t key = hash_bytes(parts, sizeof parts, 0);
    int real = table_get(&lowerer->decoded, key);
    if (real >= 0 || (real = decode_anew(lowerer, codes, encoding, depth)) == FAILED)
        return real;
    lowerer->twin->slot_of[codes] = real;
    lowerer->twin->encodings[codes] = encoding;
    return lowerer_ok(lowerer, table_set(&lowerer->decoded, key, real, &lowerer->cx->err)) ? real : FAILED;
}

int codes_decode(Lowerer *lowerer, int codes, Encoding encoding) {
    return decode_within(lowerer, codes, encoding, LONGEST_CARRY);
}

static DType code_dtype(Lowerer *lowerer, Encoding encoding) {
    const Tensor *zero = constant_of(lowerer, encoding.zero);
    const Attr *asked = node_attr(lowerer->step->node, "output_dtype");
    if (zero)
        return zero->dtype;
    if (asked && dtype_of_code(asked->i) != DT_UNKNOWN)
        return dtype_of_code(asked->i);
    /* Operators on codes keep the type of their first quantised operand. */
    EACH_INPUT (input, lowerer->step)
        if ((zero = constant_of(lowerer, input)) && zero->dtype == DT_I8)
            return DT_I8;
    return DT_U8;
}

void codes_encode(Lowerer *lowerer, int real, Grid grid, Encoding encoding) {
    const Step *step = lowerer->step;
    int codes = step->outputs[0];
    bool weight = step_is(step, "QuantizeLinear") && lowerer->model->slots[step->inputs[0]].constant;
    Site site = {weight ? SITE_WEIGHT : SITE_ACTIVATION,
                 grid,
                 grid == GRID_DYNAMIC ? DT_U8 : code_dtype(lowerer, encoding),
                 .name = codes,
                 .step = step,
                 encoding};
    lowerer->encoded[codes] = (Encoded){emit_site(lowerer, emit_forward(lowerer, real), site), encoding};
}
