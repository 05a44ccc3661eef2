/* Rules that try the usual mistakes. */
#include "explain/inquiry.h"
#include "graph/synthesis.h"

Status rule_swap(Inquiry *inquiry, const Step *step) {
    enum { MOST_SWAPPED = 4 };
    int inputs[MOST_SWAPPED];
    if ((step_flags(step) & OP_COMMUTES) || step_moves(step) || step->body_count ||
        step->input_count > MOST_SWAPPED)
        return OK;
    EACH_INPUT (first, step) {
        EACH_INPUT (second, step) {
            const Outline *a = &align_link(inquiry->al, first)->to.outline,
                          *b = &align_link(inquiry->al, second)->to.outline;
            if (second_at <= first_at || a->dtype != b->dtype || first == second ||
                (step->input_count > 2 && a->shape.rank != b->shape.rank))
                continue;
            Edit edit = edit_of(EDIT_SWAP, step, NULL);
            memcpy(inputs, step->inputs, (size_t)step->input_count * sizeof(int));
            inputs[edit.input = first_at] = second, inputs[second_at] = first;
            TRY(step_set_inputs(inquiry->cx, &edit.edited, inputs, step->input_count));
            TRY(inquiry_try(inquiry, &edit));
        }
    }
    return OK;
}

Status rule_drop(Inquiry *inquiry, const Step *step) {
    EACH_INPUT (input, step) {
        if (!inquiry->al->ours->live[input] || step->output_count != 1 || step->body_count)
            continue;
        Edit edit = edit_of(EDIT_DROP, step, NULL);
        edit.input = input_at;
        edit.edited.forwards = true, edit.edited.def = NULL;
        edit.edited.inputs = step->inputs + input_at, edit.edited.input_count = 1;
        TRY(inquiry_try(inquiry, &edit));
    }
    return OK;
}

static Status try_int(Inquiry *inquiry, const Step *step, const char *name, int64_t value) {
    return inquiry_try_attribute(inquiry, step, name, &(Attr){.kind = ATTR_INT, .i = value}, NULL);
}

/* A fused node counts its heads or groups where the parts have an axis of that size. */
static Status try_sizes(Inquiry *inquiry, const Step *step, const char *name) {
    CLEANUP(vec_free) IntVec sizes = {0};
    EACH_STEP (base_step, inquiry->region, BASELINE)
        EACH_OUTPUT (base, base_step) {
            const Shape *shape = &inquiry->al->oracle->outlines[base].shape;
            for (int axis = 0; axis < shape->rank; axis++)
                TRY(vec_push(&sizes, (int)MIN(shape->dims[axis], INT32_MAX), &inquiry->cx->err));
        }
    indices_sort(&sizes);
    VEC_EACH (size, &sizes)
        TRY(try_int(inquiry, step, name, *size));
    return OK;
}

static Status try_permutations(Inquiry *inquiry, const Step *step) {
    enum { HIGHEST_RANK = 5 };
    int rank = align_link(inquiry->al, step->inputs[0])->to.outline.shape.rank, count = 1;
    for (int k = 2; k <= rank; k++)
        count *= k;
    for (int number = 0; rank <= HIGHEST_RANK && number < count && inquiry_open(inquiry); number++) {
        int64_t perm[HIGHEST_RANK];
        for (int k = 0, rest = number; k < rank; rest /= ++k) { /* each number shuffles in its own way */
            perm[k] = k;
            perm[k] = perm[k - rest % (k + 1)], perm[k - rest % (k + 1)] = k;
        }
        Attr attr = attr_of_ints(inquiry->cx, "perm", perm, (size_t)rank);
        TRY(inquiry_try_attribute(inquiry, step, "perm", &attr, NULL));
    }
    return OK;
}

Status rule_attribute_value(Inquiry *inquiry, const Step *step) {
    enum { MOST_AXES = 3 };
    if (step_is(step, "Transpose"))
        return try_permutations(inquiry, step);
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name; spec++) {
        const char *name = spec->fallback.name;
        const Attr *ours = op_effective_attr(step->def, step->node, name);
        if (spec->rule == SPEC_IMPLIED || step_is(step, "Cast"))
            continue;
        if (spec->rule != SPEC_REQUIRED)
            TRY(inquiry_try_attribute(inquiry, step, name,
                                      spec->rule == SPEC_DEFAULT ? &spec->fallback : NULL, NULL));
        if (spec->fallback.kind != ATTR_INT)
            continue;
        if (strstr(name, "axis"))
            for (int axis = -1; axis >= -MOST_AXES; axis--)
                TRY(try_int(inquiry, step, name, axis));
        else if (!ours || ours->i == 0 || ours->i == 1)
            TRY(try_int(inquiry, step, name, !ours || !ours->i));
        if (spec->rule == SPEC_REQUIRED && !strstr(name, "axis"))
            TRY(try_sizes(inquiry, step, name));
    }
    return OK;
}

/* An index or a bound. */
Status rule_off_by_one(Inquiry *inquiry, const Step *step) {
    enum { MOST_ELEMENTS = 8 };
    Ctx *cx = inquiry->cx;
    EACH_INPUT (slot, step) {
        const Tensor *own = topology_constant(inquiry->al->ours, slot);
        if (!own || own->kind != VALUE_TENSOR || !dtype_in(own->dtype, TYPES_INDEX) ||
            own->count > MOST_ELEMENTS)
            continue;
        for (size_t k = 0; k < 2 * own->count; k++) {
            Tensor *moved = tensor_from(cx, own->dtype, &own->shape, own->data);
            double value = tensor_get(own, k / 2);
            NEED(cx, moved);
            if (value < -SAFE_SIZE || value > SAFE_SIZE)
                continue;
            tensor_set(moved, k / 2, value + (k % 2 ? -1 : 1));
            TRY(inquiry_try_constant(inquiry, step, slot_at, moved, -1, NULL));
        }
    }
    for (const Attr *attr = step->node->attrs;
         attr < step->node->attrs + step->node->attr_count && !step_is(step, "Cast"); attr++)
        for (int shift = -1;
             shift <= 1 && attr->kind == ATTR_INT && attr->i > -SAFE_SIZE && attr->i < SAFE_SIZE; shift += 2)
            TRY(try_int(inquiry, step, attr->name, attr->i + shift));
    return OK;
}

/* Operators that are taken for each other. */
static const char *const *const siblings[] = {
    (const char *const[]){"Add", "Sub", "Mul", "Div", "Max", "Min", NULL},
    (const char *const[]){"Relu",      "Sigmoid",   "Tanh",     "Erf", "Gelu", "HardSigmoid",
                          "HardSwish", "LeakyRelu", "Softplus", "Elu", "Mish", "Softsign",
                          "Abs",       "Neg",       "Sqrt",     "Exp", "Log",  "Reciprocal",
                          "Sin",       "Cos",       NULL},
    (const char *const[]){"Floor", "Ceil", "Round", NULL},
    (const char *const[]){"Softmax", "LogSoftmax", "Hardmax", NULL},
    (const char *const[]){"MaxPool", "AveragePool", NULL},
    (const char *const[]){"GlobalMaxPool", "GlobalAveragePool", NULL},
    (const char *const[]){"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", NULL},
    (const char *const[]){"Less", "LessOrEqual", "Greater", "GreaterOrEqual", NULL},
    (const char *const[]){"And", "Or", "Xor", NULL},
    (const char *const[]){"ArgMax", "ArgMin", NULL},
};

static bool names_hold(const char *const *names, const Step *step) {
    while (*names && !step_is(step, *names))
        names++;
    return *names;
}

Status rule_sibling_operator(Inquiry *inquiry, const Step *step) {
    for (size_t family = 0; family < COUNT_OF(siblings); family++) {
        for (const char *const *name = siblings[family]; *name && names_hold(siblings[family], step);
             name++) {
            const OpDef *def = op_find("", *name, opsets_version(&inquiry->al->plan->model->opsets, ""));
            Edit edit = edit_of(EDIT_OPERATOR, step, NULL);
            if (!def || step_is(step, *name) || !inquiry_open(inquiry))
                continue;
            TRY(step_recast(inquiry->cx, &edit.edited, def));
            TRY(inquiry_try(inquiry, &edit));
        }
    }
    return OK;
}

Status rule_transposed(Inquiry *inquiry, const Step *step) {
    EACH_INPUT (slot, step) {
        Tensor *own = topology_constant(inquiry->al->ours, slot);
        int rank = own && value_is_float(own) ? own->shape.rank : 0, perm[MAX_RANK];
        if (rank < 2 || own->shape.dims[rank - 1] != own->shape.dims[rank - 2] ||
            own->shape.dims[rank - 1] == 1)
            continue;
        for (int axis = 0; axis < rank; axis++)
            perm[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
        TRY(inquiry_try_constant(inquiry, step, slot_at, tensor_transpose(inquiry->cx, own, perm), -1,
                                 "has its last two axes the wrong way round"));
    }
    return OK;
}
