/* The real-valued form of each operator that rounds. A new low-precision operator needs a row here, or else
 * it stays in the twin as it is, and a difference at it is undecided. */
#include "ops/packed_weights.h"
#include "twin/lowerer.h"

typedef struct Lowering {
    const char *op_type;
    void (*lower)(Lowerer *lowerer, const struct Lowering *row);
    const char *plain; /* the operator on real values */
    int operands;      /* how many (codes, scale, zero point) lead its inputs */
} Lowering;

static int model_input(const Lowerer *lowerer, int position) {
    return step_input(lowerer->step, position);
}

static int64_t attribute(const Lowerer *lowerer, const char *name) {
    const Attr *attr = op_effective_attr(lowerer->step->def, lowerer->step->node, name);
    return attr ? attr->i : 0;
}

static Encoding encoding_at(const Lowerer *lowerer, int scale, int zero, int axis) {
    return ENCODING(model_input(lowerer, scale), model_input(lowerer, zero), axis);
}

static int decode_at(Lowerer *lowerer, int codes, int scale, int zero, int axis) {
    return codes_decode(lowerer, model_input(lowerer, codes), encoding_at(lowerer, scale, zero, axis));
}

/* The usual order: codes, scale, zero point. */
static int decode_triple(Lowerer *lowerer, int codes, int axis) {
    return decode_at(lowerer, codes, codes + 1, codes + 2, axis);
}

static void encode_at(Lowerer *lowerer, int real, int scale) {
    codes_encode(lowerer, real, GRID_LINEAR, encoding_at(lowerer, scale, scale + 1, 0));
}

/* A bias in int32 counts in steps of the product of the two operands' scales. */
static int decode_bias(Lowerer *lowerer, int bias) {
    return codes_decode(lowerer, model_input(lowerer, bias),
                        (Encoding){model_input(lowerer, 4), -1, -1, 0, model_input(lowerer, 1)});
}

static Encoding linear_encoding(const Lowerer *lowerer) {
    Encoding encoding = encoding_at(lowerer, 1, 2, (int)attribute(lowerer, "axis"));
    encoding.block = attribute(lowerer, "block_size");
    return encoding;
}

static void lower_quantise(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    codes_encode(lowerer, lowerer_input(lowerer, 0), GRID_LINEAR, linear_encoding(lowerer));
}

static void lower_dynamic_quantise(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    const Step *step = lowerer->step;
    codes_encode(lowerer, lowerer_input(lowerer, 0), GRID_DYNAMIC,
                 ENCODING(step_output(step, 1), step_output(step, 2), 0));
}

static void lower_dequantise(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    int real = codes_decode(lowerer, model_input(lowerer, 0), linear_encoding(lowerer));
    lowerer_yield(lowerer, emit_forward(lowerer, real));
}

/* Runs `step`, which wants channels first, on an operand of rank 4 that may have them last. */
static int emit_spatial(Lowerer *lowerer, Step step, int *inputs, int count) {
    if (!attribute(lowerer, "channels_last") && !step_is(lowerer->step, "NhwcMaxPool"))
        return emit_step(lowerer, step, lowerer->step, inputs, count);
    Step there = step_as(lowerer, "", "Transpose"), back = there;
    step_put(lowerer, &there, attr_of_ints(lowerer->cx, "perm", (int64_t[]){0, 3, 1, 2}, 4));
    step_put(lowerer, &back, attr_of_ints(lowerer->cx, "perm", (int64_t[]){0, 2, 3, 1}, 4));
    inputs[0] = emit_step(lowerer, there, lowerer->step, inputs, 1);
    return emit_step(lowerer, back, lowerer->step,
                     INPUTS(emit_step(lowerer, step, lowerer->step, inputs, count)));
}

static Step step_at_opset(Lowerer *lowerer, const char *op_type, int opset) {
    Step step = *lowerer->step;
    lowerer_ok(lowerer, step_recast(lowerer->cx, &step, op_find("", op_type, opset)));
    return step;
}

static void lower_qlinear(Lowerer *lowerer, const Lowering *row) {
    int inputs[2];
    for (int k = 0; k < row->operands; k++)
        inputs[k] = decode_triple(lowerer, 3 * k, k ? -1 : -2);
    Step step = step_is(lowerer->step, "QLinearSoftmax")
                    ? step_at_opset(lowerer, row->plain, (int)MIN(13, MAX(1, attribute(lowerer, "opset"))))
                : step_is(lowerer->step, "QLinearReduceMean") ? step_at_opset(lowerer, row->plain, 13)
                                                              : step_as(lowerer, "", row->plain);
    if (step_is(lowerer->step, "QLinearSoftmax"))
        step_put(lowerer, &step, attr_of_int("axis", attribute(lowerer, "axis")));
    encode_at(lowerer, emit_spatial(lowerer, step, inputs, row->operands), 3 * row->operands);
}

static void lower_qlinear_conv(Lowerer *lowerer, const Lowering *row) {
    int inputs[] = {decode_triple(lowerer, 0, 1), decode_triple(lowerer, 3, 0), decode_bias(lowerer, 8)};
    encode_at(lowerer, emit_spatial(lowerer, step_as(lowerer, "", row->plain), inputs, 3), 6);
}

static void lower_qgemm(Lowerer *lowerer, const Lowering *row) {
    int a = decode_triple(lowerer, 0, attribute(lowerer, "transA") ? 1 : 0);
    int b = decode_triple(lowerer, 3, attribute(lowerer, "transB") ? 0 : 1), c = decode_bias(lowerer, 6);
    Step gemm = step_as(lowerer, "", row->plain);
    const Attr *alpha = node_attr(lowerer->step->node, "alpha");
    if (alpha) /* here it scales the bias too */
        step_put(lowerer, &gemm, (Attr){"beta", ATTR_FLOAT, .f = alpha->f});
    int real = emit_step(lowerer, gemm, lowerer->step, INPUTS(a, b, c));
    if (model_input(lowerer, 7) >= 0)
        encode_at(lowerer, real, 7);
    else
        lowerer_yield(lowerer, real);
}

static void lower_qlinear_where(Lowerer *lowerer, const Lowering *row) {
    int x = decode_triple(lowerer, 1, 0), y = decode_triple(lowerer, 4, 0);
    encode_at(lowerer, EMIT(lowerer, row->plain, lowerer_input(lowerer, 0), x, y), 7);
}

static void lower_qlinear_concat(Lowerer *lowerer, const Lowering *row) {
    int count = (lowerer->step->input_count - 2) / 3,
        *parts = ctx_scratch(lowerer->cx, (size_t)count + 1, sizeof(int));
    if (!lowerer_ok(lowerer, parts ? OK : ctx_failure(lowerer->cx)))
        return;
    for (int k = 0; k < count; k++)
        parts[k] = decode_triple(lowerer, 2 + 3 * k, 0);
    encode_at(lowerer, emit_step(lowerer, step_as(lowerer, "", row->plain), lowerer->step, parts, count), 0);
}

static void lower_nhwc_max_pool(Lowerer *lowerer, const Lowering *row) {
    Encoded from = lowerer->encoded[model_input(lowerer, 0)];
    if (from.real >= 0)
        lowerer->encoded[lowerer->step->outputs[0]] =
            (Encoded){emit_spatial(lowerer, step_as(lowerer, "", row->plain), &from.real, 1), from.encoding};
}

static void yield_product(Lowerer *lowerer, int a, int b, int bias) {
    int product = EMIT(lowerer, "MatMul", a, b);
    lowerer_yield(lowerer, bias == -1 ? product : EMIT(lowerer, "Add", product, bias));
}

/* An activation that the operator rounds inside. */
static int round_inside(Lowerer *lowerer, Grid grid, DType dtype) {
    return emit_site(
        lowerer, emit_forward(lowerer, lowerer_input(lowerer, 0)),
        (Site){SITE_ACTIVATION, grid, dtype, .name = model_input(lowerer, 0), .step = lowerer->step});
}

static void lower_integer_to_float(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    bool swapped = lowerer_is_constant(lowerer, model_input(lowerer, 2)) &&
                   !lowerer_is_constant(lowerer, model_input(lowerer, 3));
    int a = decode_at(lowerer, 0, 2 + swapped, 4, -2), b = decode_at(lowerer, 1, 3 - swapped, 5, -1);
    yield_product(lowerer, a, b, lowerer_input(lowerer, 6));
}

static void lower_dynamic_matmul(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    int a = round_inside(lowerer, GRID_DYNAMIC, DT_U8);
    yield_product(lowerer, a, decode_triple(lowerer, 1, -1), lowerer_input(lowerer, 4));
}

/* The operator on real values has the same results. */
static void yield_all(Lowerer *lowerer, Step step, const int *inputs, int count) {
    const Step *own = lowerer->step;
    lowerer_ok(lowerer, step_set_outputs(lowerer->cx, &step, own->outputs, own->output_count));
    if (emit_step(lowerer, step, own, inputs, count) == FAILED)
        return;
    EACH_OUTPUT (slot, own)
        lowerer->literal[slot] =
            lowerer->builder.steps.items[lowerer->builder.steps.count - 1].outputs[slot_at];
}

static void lower_qattention(Lowerer *lowerer, const Lowering *row) {
    int x = decode_at(lowerer, 0, 3, 6, -2), w = decode_at(lowerer, 1, 4, 7, -1);
    yield_all(lowerer, step_as(lowerer, DOMAIN_MICROSOFT, row->plain),
              INPUTS(x, w, lowerer_input(lowerer, 2), lowerer_input(lowerer, 5), lowerer_input(lowerer, 8)));
}

static void lower_qembed(Lowerer *lowerer, const Lowering *row) {
    enum { FIRST_TABLE = 2, MASK = 7, TO_SCALE = 6, TO_ZERO = 11 };
    int inputs[MASK + 1];
    for (int k = 0; k <= MASK; k++)
        inputs[k] = k < FIRST_TABLE || k == MASK ? lowerer_input(lowerer, k)
                                                 : decode_at(lowerer, k, k + TO_SCALE, k + TO_ZERO, 0);
    yield_all(lowerer, step_as(lowerer, DOMAIN_MICROSOFT, row->plain), inputs, MASK + 1);
}

/* Its weights are stored transposed. The rounding of its state, inside the recurrence, has no site. */
static void lower_dynamic_lstm(Lowerer *lowerer, const Lowering *row) {
    enum { OWN_INPUTS = 8 };
    int inputs[OWN_INPUTS];
    Step turn = step_as(lowerer, "", "Transpose");
    step_put(lowerer, &turn, attr_of_ints(lowerer->cx, "perm", (int64_t[]){0, 2, 1}, 3));
    for (int k = 0; k < OWN_INPUTS; k++)
        inputs[k] = lowerer_input(lowerer, k);
    inputs[0] = round_inside(lowerer, GRID_DYNAMIC, DT_U8);
    for (int k = 1; k <= 2; k++)
        inputs[k] =
            emit_step(lowerer, turn, lowerer->step, INPUTS(decode_at(lowerer, k, 6 + 2 * k, 7 + 2 * k, 0)));
    yield_all(lowerer, step_as(lowerer, "", row->plain), inputs, OWN_INPUTS);
}

static int packed_weight(Lowerer *lowerer, int input) {
    int name = model_input(lowerer, input);
    const Attr *bits = op_effective_attr(lowerer->step->def, lowerer->step->node,
                                         step_is(lowerer->step, "QMoE") ? "expert_weight_bits" : "bits");
    DType dtype = !bits || bits->i == 4 ? DT_U4 : bits->i == 2 ? DT_U2 : DT_U8;
    int slot = emit_site(lowerer, emit_slot(lowerer, SLOT_INITIALIZER, name, NULL),
                         (Site){SITE_WEIGHT, GRID_PACKED, dtype, .name = name, .step = lowerer->step,
                                .stored = true, .input = input});
    return slot;
}

static bool constants_from(Lowerer *lowerer, int first, int last) {
    for (int k = first; k <= last; k++)
        if (!lowerer_is_constant(lowerer, model_input(lowerer, k)))
            return false;
    return true;
}

static void lower_packed_matmul(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    Value *inputs[6] = {0};
    if (!constants_from(lowerer, 1, 4))
        return;
    for (int k = 1; k <= 4; k++)
        lowerer_ok(lowerer, model_constant(lowerer->cx, lowerer->model, model_input(lowerer, k), &inputs[k]));
    int a = packed_rounds_activation(lowerer->step, inputs) ? round_inside(lowerer, GRID_PACKED, DT_I8)
                                                            : lowerer_input(lowerer, 0);
    yield_product(lowerer, a, packed_weight(lowerer, 1), lowerer_input(lowerer, 5));
}

static void lower_packed_gather(Lowerer *lowerer, const Lowering *row) {
    if (!constants_from(lowerer, 0, 0) || !constants_from(lowerer, 2, 3))
        return;
    Step gather = step_as(lowerer, "", row->plain);
    step_put(lowerer, &gather, attr_of_int("axis", attribute(lowerer, "gather_axis")));
    lowerer_yield(lowerer, emit_step(lowerer, gather, lowerer->step,
                                     INPUTS(packed_weight(lowerer, 0), lowerer_input(lowerer, 1))));
}

static void lower_packed_experts(Lowerer *lowerer, const Lowering *row) {
    enum { LAYERS = 3, FIRST = 2, FIRST_ZERO = 11 };
    int inputs[2 + 2 * LAYERS] = {lowerer_input(lowerer, 0), lowerer_input(lowerer, 1)};
    if (!constants_from(lowerer, FIRST, FIRST_ZERO + LAYERS - 1) ||
        lowerer->step->input_count > FIRST_ZERO + LAYERS)
        return;
    for (int k = 0; k < LAYERS; k++) {
        inputs[FIRST + 2 * k] =
            model_input(lowerer, FIRST + 3 * k) >= 0 ? packed_weight(lowerer, FIRST + 3 * k) : -1;
        inputs[FIRST + 2 * k + 1] = lowerer_input(lowerer, FIRST + 3 * k + 2);
    }
    Step mixture = step_as(lowerer, DOMAIN_MICROSOFT, row->plain);
    step_put(lowerer, &mixture, attr_of_int("normalize_routing_weights", 1)); /* as QMoE always does */
    yield_all(lowerer, mixture, inputs, (int)COUNT_OF(inputs));
}

/* Integer products are several nodes: the sums, a Cast, and a Mul by the product of the two scales. */

static const Step *made_by(const Lowerer *lowerer, int slot, const char *op_type) {
    const Step *step = slot >= 0 ? slot_step(lowerer->model, slot) : NULL;
    return step_is(step, op_type) ? step : NULL;
}

static const Step *integer_product(const Lowerer *lowerer, int slot) {
    return made_by(lowerer, slot, "MatMulInteger") ? made_by(lowerer, slot, "MatMulInteger")
                                                   : made_by(lowerer, slot, "ConvInteger");
}

static int emit_integer_product(Lowerer *lowerer, const Step *product, int a_scale, int b_scale) {
    const Step *own = lowerer->step;
    bool conv = step_is(product, "ConvInteger");
    lowerer->step = product;
    int a =
        codes_decode(lowerer, product->inputs[0], ENCODING(a_scale, step_input(product, 2), conv ? 1 : -2));
    int b =
        codes_decode(lowerer, product->inputs[1], ENCODING(b_scale, step_input(product, 3), conv ? 0 : -1));
    Step step = step_as(lowerer, "", conv ? "Conv" : "MatMul");
    step.outputs = own->outputs;
    lowerer->step = own;
    return emit_step(lowerer, step, product, INPUTS(a, b));
}

/* The scale with which codes were made, looking back through steps that move them. */
static int scale_of_codes(const Lowerer *lowerer, int codes) {
    const Step *step;
    while (lowerer->encoded[codes].real < 0 && (step = slot_step(lowerer->model, codes)) &&
           step_carries(step))
        codes = step->inputs[0];
    return lowerer->encoded[codes].real >= 0 ? lowerer->encoded[codes].encoding.scale : -1;
}

/* The step takes the sums, cast to float, and the product of their two scales. It should multiply them. Any
 * other operator gets the sums back from the real product, so that a fault there shows there. */
static void lower_rescaling(Lowerer *lowerer, const Lowering *row) {
    for (int k = 0; k < 2; k++) {
        const Step *cast = made_by(lowerer, model_input(lowerer, k), "Cast");
        const Step *scales = made_by(lowerer, model_input(lowerer, 1 - k), "Mul");
        const Step *product = cast && scales ? integer_product(lowerer, cast->inputs[0]) : NULL;
        if (!product)
            continue;
        int first = scales->inputs[0], second = scales->inputs[1], inputs[2];
        bool swapped = scale_of_codes(lowerer, product->inputs[0]) == second ||
                       scale_of_codes(lowerer, product->inputs[1]) == first;
        int real = emit_integer_product(lowerer, product, swapped ? second : first, swapped ? first : second);
        inputs[1 - k] = lowerer_input(lowerer, 1 - k);
        inputs[k] = row->plain ? EMIT(lowerer, "Div", real, inputs[1 - k]) : real;
        lowerer_yield(lowerer,
                      row->plain ? emit_step(lowerer, *lowerer->step, lowerer->step, inputs, 2) : real);
    }
}

/* Codes that are cast to float are dequantised by hand: the Cast decodes with a scale of 1. */
static void lower_cast(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    int from = model_input(lowerer, 0);
    int64_t to = attribute(lowerer, "to");
    if (to != DT_F32 && to != DT_F16 && to != DT_BF16)
        return;
    if (integer_product(lowerer, from))
        lowerer_yield(lowerer, emit_integer_product(lowerer, integer_product(lowerer, from), -1, -1));
    else if (scale_of_codes(lowerer, from) >= 0)
        lowerer_yield(lowerer, emit_forward(lowerer, codes_decode(lowerer, from, ENCODING(-1, -1, 0))));
}

/* Round(x / step) * step, with the same step twice. */
static void lower_round(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    const Step *step = lowerer->step, *divide = made_by(lowerer, model_input(lowerer, 0), "Div");
    const Slot *result = &lowerer->model->slots[step->outputs[0]];
    const Step *user =
        result->reader_count == 1 && !result->is_output ? &lowerer->model->steps[result->readers[0]] : NULL;
    if (divide && step_is(user, "Mul") &&
        (user->inputs[0] == divide->inputs[1] || user->inputs[1] == divide->inputs[1]))
        lowerer_yield(lowerer, emit_site(lowerer, emit_forward(lowerer, lowerer_input(lowerer, 0)),
                                         (Site){SITE_ACTIVATION, GRID_WHOLE, DT_I32, .name = step->outputs[0],
                                                .step = step}));
}

/* A Sum of one dequantised value is how a model keeps a runtime from fusing the two. */
static void lower_sum(Lowerer *lowerer, const Lowering *row) {
    (void)row;
    if (lowerer->step->input_count == 1 && made_by(lowerer, model_input(lowerer, 0), "DequantizeLinear"))
        lowerer_yield(lowerer, emit_forward(lowerer, lowerer_input(lowerer, 0)));
}

static const Lowering lowerings[] = {
    {"QuantizeLinear", lower_quantise},
    {"DynamicQuantizeLinear", lower_dynamic_quantise},
    {"DequantizeLinear", lower_dequantise},
    {"QLinearConv", lower_qlinear_conv, "Conv"},
    {"QLinearMatMul", lower_qlinear, "MatMul", 2},
    {"QLinearAdd", lower_qlinear, "Add", 2},
    {"QLinearMul", lower_qlinear, "Mul", 2},
    {"QLinearSigmoid", lower_qlinear, "Sigmoid", 1},
    {"QLinearLeakyRelu", lower_qlinear, "LeakyRelu", 1},
    {"QLinearSoftmax", lower_qlinear, "Softmax", 1},
    {"QLinearReduceMean", lower_qlinear, "ReduceMean", 1},
    {"QLinearAveragePool", lower_qlinear, "AveragePool", 1},
    {"QLinearGlobalAveragePool", lower_qlinear, "GlobalAveragePool", 1},
    {"QLinearWhere", lower_qlinear_where, "Where"},
    {"QLinearConcat", lower_qlinear_concat, "Concat"},
    {"NhwcMaxPool", lower_nhwc_max_pool, "MaxPool"},
    {"QGemm", lower_qgemm, "Gemm"},
    {"MatMulIntegerToFloat", lower_integer_to_float},
    {"DynamicQuantizeMatMul", lower_dynamic_matmul},
    {"QAttention", lower_qattention, "Attention"},
    {"QEmbedLayerNormalization", lower_qembed, "EmbedLayerNormalization"},
    {"DynamicQuantizeLSTM", lower_dynamic_lstm, "LSTM"},
    {"MatMulNBits", lower_packed_matmul},
    {"MatMulBnb4", lower_packed_matmul},
    {"GatherBlockQuantized", lower_packed_gather, "Gather"},
    {"QMoE", lower_packed_experts, "MoE"},
    {"Mul", lower_rescaling},
    {"Add", lower_rescaling, "Add"},
    {"Div", lower_rescaling, "Div"},
    {"Cast", lower_cast},
    {"Round", lower_round},
    {"Sum", lower_sum},
};

void lowering_apply(Lowerer *lowerer) {
    for (const Lowering *row = lowerings; lowerer->step->def && row < lowerings + COUNT_OF(lowerings); row++)
        if (step_is(lowerer->step, row->op_type))
            row->lower(lowerer, row);
}
