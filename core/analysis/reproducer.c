/* Turns a culprit's region into two small models, made of the files' own nodes, that take the same real
 * inputs. */
#include "analysis/parts.h"

typedef struct Inputs {
    VEC(Value *) values;
    VEC(ValueInfo) infos;
} Inputs;

typedef struct Maker {
    Ctx *cx;
    const Analysis *analysis;
    const Region *region;
    int side;
    const Twin *twin;
    const Plan *plan; /* the model's */
    Inputs *inputs;
    const char **names; /* by slot, once it is in the model */
    Table taken;
    VEC(Node) nodes;
    VEC(Initializer) initializers;
    VEC(Opset) opsets;
    ValueInfo output;
} Maker;

static void inputs_close(Inputs *inputs) {
    vec_free(&inputs->values);
    vec_free(&inputs->infos);
}

static void maker_close(Maker *maker) {
    table_free(&maker->taken);
    vec_free(&maker->nodes);
    vec_free(&maker->initializers);
    vec_free(&maker->opsets);
}

static Status type_of(Ctx *cx, const Value *value, Type *type) {
    *type = (Type){VALUE_TENSOR, .dtype = value->dtype, .shape = value->shape};
    if (value->kind == VALUE_TENSOR)
        return OK;
    Type *element = CTX_NEW(cx, Type, 1);
    NEED(cx, element);
    *element = (Type){VALUE_TENSOR, .dtype = value->dtype, .shape = *SHAPE_UNKNOWN};
    if (value->kind == VALUE_SEQUENCE && value->count && value->items[0]->kind == VALUE_MAP)
        TRY(type_of(cx, value->items[0], element));
    *type = (Type){value->kind == VALUE_MAP ? VALUE_MAP : VALUE_SEQUENCE, .element = element};
    type->dtype = value->kind == VALUE_MAP ? value->items[0]->dtype : DT_UNKNOWN;
    return OK;
}

/* The model's own name for a value, unless an inlined copy or one of ours has it. */
static const char *fresh_name(Maker *maker, const char *wanted) {
    bool clashes = table_get_name(&maker->taken, wanted) >= 0 || strncmp(wanted, "input_", 6) == 0 ||
                   strcmp(wanted, "output") == 0;
    const char *name = clashes ? ctx_printf(maker->cx, "%s.copy%zu", wanted, maker->taken.count) : wanted;
    return name && table_set_name(&maker->taken, name, 0, &maker->cx->err) == OK ? name : NULL;
}

static Status add_node(Maker *maker, const char *op_type, const char *first, const char *second,
                       const Attr *attr, const char *output) {
    const char **names = CTX_NEW(maker->cx, const char *, 3);
    Attr *attrs = CTX_NEW(maker->cx, Attr, 1);
    NEED(maker->cx, names && attrs && first && output);
    names[0] = first, names[1] = second, names[2] = output;
    if (attr)
        *attrs = *attr;
    Node node = {"", op_type, "", "", names, names + 2, attrs, second ? 2 : 1, 1, attr != NULL};
    return vec_push(&maker->nodes, node, &maker->cx->err);
}

static Status add_input(Maker *maker, Value *value, const char **name) {
    Inputs *inputs = maker->inputs;
    for (size_t k = 0; k < inputs->values.count; k++) {
        *name = inputs->infos.items[k].name;
        if (value_identical(inputs->values.items[k], value))
            return OK;
    }
    ValueInfo info = { *name = ctx_printf(maker->cx, "input_%zu", inputs->values.count)};
    NEED(maker->cx, info.name && ctx_keep(maker->cx, value));
    TRY(type_of(maker->cx, value, &info.type));
    TRY(vec_push(&inputs->values, value, &maker->cx->err));
    return vec_push(&inputs->infos, info, &maker->cx->err);
}

static Status add_constant(Maker *maker, int slot, Value *value) {
    NEED(maker->cx, (maker->names[slot] = fresh_name(maker, maker->plan->slots[slot].name)) &&
                        ctx_keep(maker->cx, value));
    return vec_push(&maker->initializers, ((Initializer){maker->names[slot], value}), &maker->cx->err);
}

static Status add_source(Maker *maker, int slot);

/* Quantises or dequantises `*name`, as the model's slot of codes is. */
static Status add_coding(Maker *maker, const char *op_type, int slot, const char **name) {
    Encoding encoding = maker->twin->encodings[slot];
    const char **names = CTX_NEW(maker->cx, const char *, 4);
    NEED(maker->cx, names);
    TRY(add_source(maker, encoding.scale));
    if (encoding.zero >= 0)
        TRY(add_source(maker, encoding.zero));
    names[0] = *name, names[1] = maker->names[encoding.scale],
    names[2] = encoding.zero >= 0 ? maker->names[encoding.zero] : "";
    NEED(maker->cx, *name = names[3] = fresh_name(maker, op_type));
    return vec_push(&maker->nodes,
                    ((Node){"", op_type, "", "", names, names + 3, NULL, encoding.zero >= 0 ? 3 : 2, 1}),
                    &maker->cx->err);
}

/* What the region reads from outside. A live value is the twin's, brought to the type that the model has
 * there. */
static Status add_source(Maker *maker, int slot) {
    CTX_SCOPE(maker->cx);
    const Alignment *al = &maker->analysis->al;
    int own = maker->twin->slot_of[slot];
    Value *real = NULL, *exact;
    if (maker->names[slot])
        return OK;
    if (maker->plan->slots[slot].producer < maker->analysis->execution->steps_run[maker->side])
        TRY(execution_value(maker->analysis->execution, maker->side, slot, &real));
    if (real && real->kind == VALUE_TENSOR &&
        (own < 0 || !region_side(maker->region, maker->side)->live[own]))
        return add_constant(maker, slot, real);
    if (own < 0)
        return UNSUPPORTED(maker->cx, "it reads a value that could not be computed");
    TRY(store_get(maker->side == BASELINE ? al->oracle->store : al->store, own, &exact));
    TRY(add_input(maker, exact, &maker->names[slot]));
    if (maker->twin->encodings[slot].scale >= 0)
        return add_coding(maker, "QuantizeLinear", slot, &maker->names[slot]);
    if (!real || real->dtype == exact->dtype)
        return OK;
    const char *from = maker->names[slot];
    return add_node(maker, "Cast", from, NULL, &(Attr){"to", ATTR_INT, .i = real->dtype},
                    maker->names[slot] = fresh_name(maker, "narrowed"));
}

static Status import_opset(Maker *maker, const char *domain, int version) {
    VEC_EACH (opset, &maker->opsets)
        if (strcmp(opset->domain, domain) == 0)
            return OK;
    return vec_push(&maker->opsets, ((Opset){domain, version}), &maker->cx->err);
}

/* Subgraphs read outer values by their original names. */
static Status add_outer_names(Maker *maker, const Step *step) {
    for (int k = step->node->input_count; k < step->input_count; k++) {
        const Plan *body = step->bodies[0];
        const char *wanted = body->slots[body->inputs[body->input_count - step->input_count + k]].name;
        const char *name = maker->names[step->inputs[k]];
        if (strcmp(wanted, name) != 0 && table_get_name(&maker->taken, wanted) < 0) {
            TRY(table_set_name(&maker->taken, wanted, 0, &maker->cx->err));
            TRY(add_node(maker, "Identity", name, NULL, NULL, wanted));
        }
    }
    return OK;
}

static Status add_step(Maker *maker, const Step *step) {
    Ctx *cx = maker->cx;
    EACH_INPUT (input, step)
        TRY(add_source(maker, input));
    if (step->forwards) {
        EACH_OUTPUT (slot, step)
            maker->names[slot] = maker->names[step->inputs[slot_at]];
        return OK;
    }
    TRY(add_outer_names(maker, step));
    TRY(import_opset(maker, step->node->domain, step->opset));
    Node node = *step->node;
    const char **names = CTX_NEW(cx, const char *, (size_t)node.input_count + (size_t)node.output_count);
    NEED(cx, names);
    node.inputs = names;
    node.outputs = names + node.input_count;
    node.name = *step->path ? "" : node.name; /* inlined copies share a name, which must be unique */
    for (int k = 0; k < node.input_count; k++)
        *names++ = step->inputs[k] >= 0 ? maker->names[step->inputs[k]] : "";
    for (int k = 0; k < node.output_count; k++) {
        int slot = step->outputs[k];
        NEED(cx, *names++ = slot >= 0
                                ? (maker->names[slot] = fresh_name(maker, maker->plan->slots[slot].name))
                                : "");
    }
    return vec_push(&maker->nodes, node, &cx->err);
}

/* An unrolled iteration has the names of the body that a later step still holds, and may not shadow them. */
static Status reserve_inner_names(Maker *maker, const Step *step) {
    for (int k = 0; k < step->body_count; k++) {
        const Plan *body = step->bodies[k];
        int first_outer = body->input_count - (step->input_count - step->node->input_count);
        for (int slot = 0; slot < body->slot_count; slot++)
            if (body->slots[slot].kind != SLOT_INPUT || slot < body->inputs[0] + first_outer)
                TRY(table_set_name(&maker->taken, body->slots[slot].name, 0, &maker->cx->err));
        for (int index = 0; index < body->step_count; index++)
            TRY(reserve_inner_names(maker, &body->steps[index]));
    }
    return OK;
}

/* Whether a slot of the model lies within the region. So do those that the twin has no place for, and the
 * codes of dynamic quantisation, which cannot be made from outside. */
static bool is_inside(const Maker *maker, int slot) {
    const Topology *topology = region_side(maker->region, maker->side);
    int own = maker->twin->slot_of[slot], scale = maker->twin->encodings[slot].scale;
    if (!slot_step(maker->plan, slot))
        return false;
    if (own < 0 || (topology->fixed[own] && !maker->twin->is_model) ||
        (scale >= 0 && !maker->plan->slots[scale].constant))
        return true;
    return slot_step(topology->plan, own) &&
           indices_hold(&maker->region->steps[maker->side], topology->plan->slots[own].producer);
}

static Status add_region(Maker *maker, int end) {
    Error *err = &maker->cx->err;
    CLEANUP(vec_free) IntVec steps = {0};
    LOCAL_TABLE(seen);
    NEED(maker->cx, maker->names = CTX_NEW(maker->cx, const char *, (size_t)maker->plan->slot_count));
    if (slot_step(maker->plan, end))
        TRY(vec_push(&steps, maker->plan->slots[end].producer, err));
    for (size_t next = 0; next < steps.count; next++) {
        EACH_INPUT (input, &maker->plan->steps[steps.items[next]]) {
            int producer = maker->plan->slots[input].producer;
            if (!is_inside(maker, input) || table_get(&seen, (uint64_t)producer) >= 0)
                continue;
            TRY(table_set(&seen, (uint64_t)producer, 1, err));
            TRY(vec_push(&steps, producer, err));
        }
    }
    indices_sort(&steps);
    VEC_EACH (index, &steps)
        TRY(reserve_inner_names(maker, &maker->plan->steps[*index]));
    VEC_EACH (index, &steps)
        TRY(add_step(maker, &maker->plan->steps[*index]));
    return add_source(maker, end);
}

static Status add_reshape(Maker *maker, const Shape *shape, const char **name) {
    Ctx *cx = maker->cx;
    CTX_SCOPE(cx);
    Initializer dims = {fresh_name(maker, "shape"),
                        ctx_keep(cx, tensor_from(cx, DT_I64, SHAPE(shape->rank), shape->dims))};
    const char *from = *name;
    NEED(cx, dims.name && dims.tensor);
    TRY(vec_push(&maker->initializers, dims, &cx->err));
    return add_node(maker, "Reshape", from, dims.name, NULL, *name = fresh_name(maker, "reshaped"));
}

/* Brings the baseline's result into the candidate's layout, so that only the fault is left to differ. */
static Status add_layout(Maker *maker, const Counterpart *to, const Shape *shape, const char **name) {
    const Layout *layout = to->layout ? to->layout : &(Layout){0};
    if (layout->shape.rank) {
        int64_t *perm = CTX_NEW(maker->cx, int64_t, MAX_RANK);
        NEED(maker->cx, perm);
        for (int k = 0; k < layout->shape.rank; k++)
            perm[k] = layout->perm[k];
        TRY(add_reshape(maker, &layout->shape, name));
        const char *from = *name;
        TRY(add_node(maker, "Transpose", from, NULL,
                     &(Attr){"perm", ATTR_INTS, .count = (size_t)layout->shape.rank, .ints = perm},
                     *name = fresh_name(maker, "transposed")));
    }
    return layout->shape.rank || !shape_equal(shape, &to->outline.shape)
               ? add_reshape(maker, &to->outline.shape, name)
               : OK;
}

/* Both give the twin's type, so that only their values differ. */
static Status add_output(Maker *maker, int end, Value *expected) {
    const char *name = maker->names[end];
    const Counterpart *to = &maker->region->to;
    if (maker->twin->encodings[end].scale >= 0)
        TRY(add_coding(maker, "DequantizeLinear", end, &name));
    if (maker->side == BASELINE && expected->kind == VALUE_TENSOR)
        TRY(add_layout(maker, to, &maker->analysis->oracle->outlines[to->base].shape, &name));
    maker->output.name = "output";
    TRY(type_of(maker->cx, expected, &maker->output.type));
    if (maker->side == CANDIDATE &&
        !shape_equal(&align_link(&maker->analysis->al, maker->region->slot)->to.outline.shape,
                     &expected->shape))
        maker->output.type.shape = align_link(&maker->analysis->al, maker->region->slot)->to.outline.shape;
    if (!value_is_float(expected) || maker->twin->is_model)
        return add_node(maker, "Identity", name, NULL, NULL, "output");
    return add_node(maker, "Cast", name, NULL, &(Attr){"to", ATTR_INT, .i = expected->dtype}, "output");
}

static Status maker_finish(Maker *maker, const Model **result) {
    Ctx *cx = maker->cx;
    const Model *source = maker->plan->model;
    TRY(import_opset(maker, "", MAX(7, opsets_version(&source->opsets, ""))));
    for (int k = 0; k < source->opsets.count; k++)
        TRY(import_opset(maker, source->opsets.items[k].domain, source->opsets.items[k].version));
    bool has_bodies = false;
    VEC_EACH (node, &maker->nodes)
        for (int k = 0; k < node->attr_count; k++)
            has_bodies |= node->attrs[k].kind == ATTR_GRAPH;
    Model *model = CTX_NEW(cx, Model, 1);
    NEED(cx, *result = model);
    Graph graph = {"culprit",
                   CTX_COPY(cx, &maker->nodes),
                   CTX_COPY(cx, &maker->initializers),
                   CTX_COPY(cx, &maker->inputs->infos),
                   ctx_copy(cx, &maker->output, 1, sizeof maker->output),
                   .node_count = (int)maker->nodes.count,
                   .initializer_count = (int)maker->initializers.count,
                   .input_count = (int)maker->inputs->infos.count,
                   .output_count = 1};
    *model = (Model){MAX(4, source->ir_version),
                     "lockstep",
                     {CTX_COPY(cx, &maker->opsets), (int)maker->opsets.count},
                     graph,
                     source->functions,
                     has_bodies ? source->function_count : 0};
    NEED(cx, graph.nodes && graph.initializers && graph.inputs && graph.outputs && model->opsets.items);
    return OK;
}

static Status make_both(const Analysis *analysis, const Region *region, Reproducer *reproducer) {
    Ctx *cx = analysis->cx;
    CTX_SCOPE(cx);
    const Twin *twins = analysis->twins;
    CLEANUP(inputs_close) Inputs inputs = {0};
    CLEANUP(maker_close)
    Maker theirs = {cx, analysis, region, BASELINE, &twins[BASELINE], twins[BASELINE].model, &inputs};
    CLEANUP(maker_close)
    Maker ours = {cx, analysis, region, CANDIDATE, &twins[CANDIDATE], twins[CANDIDATE].model, &inputs};
    int base = twins[BASELINE].named[region->to.base], end = twins[CANDIDATE].named[region->slot];
    Value *expected;
    TRY(add_region(&theirs, base));
    TRY(add_region(&ours, end));
    TRY(align_expected(region->al, &region->to, &expected));
    TRY(add_output(&theirs, base, expected));
    TRY(add_output(&ours, end, expected));
    TRY(maker_finish(&ours, &reproducer->candidate));
    NEED(cx, reproducer->inputs = CTX_COPY(cx, &inputs.values));
    return maker_finish(&theirs, &reproducer->baseline);
}

Status reproducer_build(const Analysis *analysis, const Region *region, Reproducer *reproducer) {
    Status status = make_both(analysis, region, reproducer);
    return status_is_refusal(status) ? OK : status;
}
