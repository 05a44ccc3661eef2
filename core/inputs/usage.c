#include "inputs/usage.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"

enum {
    MOST_THRESHOLDS = 1 << 16,
    MOST_CATEGORIES = 1 << 12,
    ANY_INPUT = -1,
    LAST_AXIS = -1,
    BY_ATTRIBUTE = 100
};

/* How much of the input a value still is. Later ones imply the earlier. */
typedef enum Kinship { STRANGER, DERIVED, SAME_VALUES, SAME_LAYOUT } Kinship;

typedef struct Trail {
    Kinship kinship;
    int64_t offset; /* added to the input's values on the way */
    enum { COLUMNS_LOST, COLUMNS_FROM, COLUMN_ONLY } columns;
    int64_t column;     /* where the input's columns start in the value, or the one that the value is */
    const Node *scaler; /* that it has passed through; may be NULL */
    bool whole;         /* it has been cast to an integer */
    bool counter;       /* it is the counter of a loop whose bound is the input */
} Trail;

typedef struct Study {
    Ctx *cx;
    const Plan *plan;
    Value *const *known;
    Trail *trails; /* by slot */
    Usage *usage;
    const Type *type;
    bool in_loop;
} Study;

/* Operators whose `input` has a role. An `axis` of the input `table`, unless that is -1, bounds its values.
 */
static const struct Use {
    const char *op_type;
    int input;
    Role role;
    int table, axis;
} uses[] = {
    {"Gather", 1, ROLE_INDEX, 0, BY_ATTRIBUTE},
    {"GatherElements", 1, ROLE_INDEX, 0, BY_ATTRIBUTE},
    {"GatherBlockQuantized", 1, ROLE_INDEX, 0, 0},
    {"GatherND", 1, ROLE_INDEX, 0, 0},
    {"Scatter", 1, ROLE_INDEX, 0, BY_ATTRIBUTE},
    {"ScatterElements", 1, ROLE_INDEX, 0, BY_ATTRIBUTE},
    {"ScatterND", 1, ROLE_INDEX, 0, 0},
    {"ArrayFeatureExtractor", 1, ROLE_INDEX, 0, LAST_AXIS},
    {"NegativeLogLikelihoodLoss", 1, ROLE_INDEX, 0, 1},
    {"SoftmaxCrossEntropyLoss", 1, ROLE_INDEX, 0, 1},
    {"RoiAlign", 2, ROLE_INDEX, 0, 0},
    {"OneHot", 0, ROLE_INDEX, -1},
    {"EmbedLayerNormalization", 0, ROLE_INDEX, 2, 0},
    {"EmbedLayerNormalization", 1, ROLE_INDEX, 4, 0},
    {"EmbedLayerNormalization", 7, ROLE_MASK, -1},
    {"EmbedLayerNormalization", 8, ROLE_POSITION, 3, 0},
    {"RotaryEmbedding", 1, ROLE_POSITION, 2, 0}, /* onnxruntime's */
    {"RotaryEmbedding", 3, ROLE_POSITION, 1, 0}, /* the standard's */
    {"GroupQueryAttention", 9, ROLE_POSITION, 7, 0},
    {"Attention", 3, ROLE_MASK, -1},
    {"MultiHeadAttention", 4, ROLE_MASK, -1},
    {"LSTM", 4, ROLE_LENGTH, 0, 0},
    {"GRU", 4, ROLE_LENGTH, 0, 0},
    {"RNN", 4, ROLE_LENGTH, 0, 0},
    {"DynamicQuantizeLSTM", 4, ROLE_LENGTH, 0, 0},
    {"ReverseSequence", 1, ROLE_LENGTH, 0, BY_ATTRIBUTE},
    {"TopK", 1, ROLE_LENGTH, 0, LAST_AXIS},
    {"Div", 1, ROLE_POSITIVE, -1},
    {"Mod", 1, ROLE_POSITIVE, -1},
    {"Pow", 1, ROLE_POSITIVE, -1},
    {"Loop", 0, ROLE_POSITIVE, -1},
    {"Range", 1, ROLE_POSITIVE, -1},
    {"Range", 2, ROLE_POSITIVE, -1},
    {"Slice", 2, ROLE_POSITIVE, -1},
    {"Slice", 4, ROLE_POSITIVE, -1},
    {"OneHot", 1, ROLE_POSITIVE, -1},
    {"Tile", 1, ROLE_POSITIVE, -1},
    {"ConstantOfShape", 0, ROLE_POSITIVE, -1},
};

/* Operators whose `input` describes their first. A name matches by its start. */
static const struct {
    const char *op_type;
    int input;
    Form form;
} describers[] = {
    {"Reduce", 1, FORM_AXES},
    {"Cum", 1, FORM_AXES},
    {"Slice", 3, FORM_AXES},
    {"Pad", 3, FORM_AXES},
    {"Squeeze", 1, FORM_UNIT_AXES},
    {"Unsqueeze", 1, FORM_NEW_AXES},
    {"Expand", 1, FORM_EXPANDED},
    {"Reshape", 1, FORM_RESHAPED},
    {"Resize", 3, FORM_RESIZED},
    {"Tile", 1, FORM_REPEATS},
    {"Pad", 1, FORM_PADS},
    {"Slice", 1, FORM_STARTS},
    {"Split", 1, FORM_PARTS},
    {"GroupQueryAttention", 5, FORM_LAST_KEY},
    {"GroupQueryAttention", 6, FORM_KEYS},
};

/* Operators whose results hold their inputs' values. */
static const struct {
    const char *op_type;
    int input;
    Kinship kinship;
} carriers[] = {
    {"Identity", 0, SAME_LAYOUT},
    {"Cast", 0, SAME_LAYOUT},
    {"CastLike", 0, SAME_LAYOUT},
    {"Reshape", 0, SAME_VALUES},
    {"Flatten", 0, SAME_VALUES},
    {"Squeeze", 0, SAME_VALUES},
    {"Unsqueeze", 0, SAME_VALUES},
    {"Transpose", 0, SAME_VALUES},
    {"Expand", 0, SAME_VALUES},
    {"Tile", 0, SAME_VALUES},
    {"Slice", 0, SAME_VALUES},
    {"Split", 0, SAME_VALUES},
    {"Gather", 0, SAME_VALUES},
    {"Concat", ANY_INPUT, SAME_VALUES},
    {"Where", 1, SAME_VALUES},
    {"Where", 2, SAME_VALUES},
    {"Pad", 0, SAME_VALUES},
    {"Clip", 0, SAME_VALUES},
    {"ArrayFeatureExtractor", 0, SAME_VALUES},
};

bool name_has(const char *name, const char *word) {
    return strcasestr(name, word) != NULL;
}

void usage_free(Usage *usage) {
    vec_free(&usage->thresholds);
    vec_free(&usage->categories);
}

static bool is_op(const Step *step, const char *op_type) {
    return strcmp(step->node->op_type, op_type) == 0;
}

/* NULL unless it is known to be a tensor of some rank. */
static const Value *operand(const Study *study, const Step *step, int input) {
    int slot = input >= 0 && input < step->input_count ? step->inputs[input] : -1;
    const Value *value = slot < 0 ? NULL : study->known[slot];
    return value && value->kind == VALUE_TENSOR && value->shape.rank >= 0 ? value : NULL;
}

static bool scalar_operand(const Study *study, const Step *step, int input, double *number) {
    const Value *value = operand(study, step, input);
    if (!value || value->count != 1 || !dtype_in(value->dtype, TYPES_NUMBER))
        return false;
    *number = tensor_get(value, 0);
    return fabs(*number) < 0x1p40;
}

static int64_t int_attr(const Step *step, const char *name, int64_t fallback) {
    const Attr *attr = node_attr(step->node, name);
    return attr && attr->kind == ATTR_INT ? attr->i : fallback;
}

static void bound_lower(Usage *usage, int64_t bound) {
    if (!dim_known(bound))
        usage->extent = bound;
    else if (bound > 0 && (!usage->bound || bound < usage->bound))
        usage->bound = bound;
}

static void use_note(const Study *study, const Step *step, const struct Use *use, Trail trail) {
    Usage *usage = study->usage;
    /* What arithmetic has done to an index is not known, so only the smallest values are safe. */
    if (trail.kinship == DERIVED) {
        if (use->role == ROLE_INDEX && dtype_in(study->type->dtype, TYPES_INTEGER) &&
            usage->role <= ROLE_INDEX) {
            usage->role = ROLE_INDEX;
            usage->doubtful = true;
        }
        return;
    }
    usage->role = MAX(usage->role, trail.counter && use->role == ROLE_INDEX ? ROLE_LENGTH : use->role);
    usage->whole |= trail.whole;
    double depth;
    if (is_op(step, "OneHot") && scalar_operand(study, step, 1, &depth))
        bound_lower(usage, (int64_t)depth);
    const Value *table = operand(study, step, use->table);
    int64_t first =
        use->axis != BY_ATTRIBUTE ? use->axis : int_attr(step, "axis", int_attr(step, "time_axis", 0));
    if (!table || first < -table->shape.rank || first >= table->shape.rank)
        return;
    first += first < 0 ? table->shape.rank : 0;
    const Value *indices = operand(study, step, use->input);
    bool tuples = (is_op(step, "GatherND") || is_op(step, "ScatterND")) && indices && indices->shape.rank;
    int64_t axes = tuples ? indices->shape.dims[indices->shape.rank - 1] : 1;
    for (int64_t axis = first; axis < table->shape.rank && axis < first + MIN(MAX(axes, 1), MAX_RANK);
         axis++) {
        int64_t size = table->shape.dims[axis];
        bound_lower(usage, dim_known(size) ? size - trail.offset : size);
    }
}

static void form_note(const Study *study, const Step *step, Form form) {
    Usage *usage = study->usage;
    const Value *subject = operand(study, step, 0);
    if (usage->form || usage->role == ROLE_MASK)
        return;
    usage->role = ROLE_SHAPE;
    usage->form = form;
    usage->subject = subject ? subject->shape : *SHAPE_SCALAR;
    int axis;
    if (form != FORM_PARTS)
        return;
    usage->sizes[0] = step->output_count;
    if (shape_axis(usage->subject.rank, int_attr(step, "axis", 0), &axis, &(Error){0}) == OK)
        usage->subject = *SHAPE(usage->subject.dims[axis]);
}

/* Comparing with a list of classes is a one-hot encoding. */
static void classes_note(const Study *study, const Step *step, int input, Trail trail) {
    const Value *classes = input < 2 ? operand(study, step, 1 - input) : NULL;
    if (!classes || !dtype_in(classes->dtype, TYPES_NUMBER))
        return;
    int producer = study->plan->slots[step->inputs[1 - input]].producer;
    bool ranged = producer >= 0 && is_op(&study->plan->steps[producer], "Range");
    int64_t bound = ranged && classes->shape.rank == 1 ? classes->shape.dims[0] : 0;
    if (classes->count > 1) {
        size_t next = 0;
        while (next < classes->count && tensor_get(classes, next) == (double)next)
            next++;
        bound = next == classes->count ? (int64_t)next : 0;
    }
    if (!bound)
        return;
    study->usage->role = MAX(study->usage->role, ROLE_INDEX);
    study->usage->whole = true;
    bound_lower(study->usage, dim_known(bound) ? bound - trail.offset : bound);
}

static Status threshold_add(const Study *study, int64_t feature, double value) {
    if (!isfinite(value) || study->usage->thresholds.count == MOST_THRESHOLDS)
        return OK;
    return vec_push(&study->usage->thresholds, ((Threshold){feature, value}), &study->cx->err);
}

static double scaler_term(const Node *scaler, const char *name, int64_t feature, double fallback) {
    const Attr *attr = scaler ? node_attr(scaler, name) : NULL;
    if (!attr || attr->kind != ATTR_FLOATS || !attr->count)
        return fallback;
    return attr->floats[feature >= 0 && (size_t)feature < attr->count ? feature : 0];
}

static Status trees_note(const Study *study, const Node *node, Trail trail) {
    const Attr *features = node_attr(node, "nodes_featureids"), *modes = node_attr(node, "nodes_modes");
    const Attr *missing = node_attr(node, "nodes_missing_value_tracks_true"), *splits = NULL;
    static const char *const split_names[] = {"nodes_values", "nodes_values_as_tensor", "nodes_splits"};
    for (size_t i = 0; i < COUNT_OF(split_names) && !splits; i++)
        splits = node_attr(node, split_names[i]);
    if (!features || features->kind != ATTR_INTS || !splits)
        return OK;
    const Tensor *tensor =
        splits->kind == ATTR_TENSOR && dtype_is_float(splits->tensor->dtype) ? splits->tensor : NULL;
    size_t listed = splits->kind == ATTR_FLOATS ? splits->count : 0;
    size_t count = MIN(features->count, tensor ? tensor->count : listed);
    study->usage->in_trees = true;
    for (size_t i = 0; i < count; i++) {
        if (modes && modes->kind == ATTR_STRINGS && i < modes->count &&
            strcmp(modes->strings[i].bytes, "LEAF") == 0)
            continue;
        study->usage->takes_nan |=
            missing && missing->kind == ATTR_INTS && i < missing->count && missing->ints[i];
        int64_t feature = features->ints[i];
        double split = tensor ? tensor_get(tensor, i) : splits->floats[i];
        if (feature < 0 || feature > INT32_MAX || (trail.columns == COLUMNS_FROM && feature < trail.column))
            continue;
        split = split / scaler_term(trail.scaler, "scale", feature, 1) +
                scaler_term(trail.scaler, "offset", feature, 0);
        TRY(threshold_add(study, trail.columns == COLUMNS_FROM ? feature - trail.column : -1, split));
    }
    return OK;
}

static Status vocabulary_note(const Study *study, const Node *node, Trail trail) {
    static const char *const names[] = {"pool_strings",    "cats_strings",      "keys_strings",
                                        "classes_strings", "string_vocabulary", "cats_int64s",
                                        "keys_int64s",     "int64_vocabulary"};
    Usage *usage = study->usage;
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        const Attr *attr = node_attr(node, names[n]);
        if (!attr || attr->kind != (study->type->dtype == DT_STRING ? ATTR_STRINGS : ATTR_INTS))
            continue;
        for (size_t i = 0; i < attr->count && usage->categories.count < MOST_CATEGORIES; i++) {
            Category category = {trail.columns == COLUMN_ONLY ? trail.column : -1, {"", 0}};
            if (attr->kind == ATTR_STRINGS)
                category.word = attr->strings[i];
            else
                category.number = attr->ints[i];
            TRY(vec_push(&usage->categories, category, &study->cx->err));
        }
        usage->is_text |= n == 0;
    }
    return OK;
}

static void sizes_note(const Study *study, const Step *step) {
    const Value *weight = operand(study, step, 1);
    int rank = study->type->shape.rank;
    if (!weight || rank < 2 || !shape_known(&weight->shape))
        return;
    const int64_t *dims = weight->shape.dims;
    if ((is_op(step, "Conv") || is_op(step, "FusedConv")) && weight->shape.rank == rank)
        study->usage->sizes[1] = dim_mul(dims[1], int_attr(step, "group", 1));
    else if (is_op(step, "MatMul") && weight->shape.rank == 2)
        study->usage->sizes[rank - 1] = dims[0];
    else if (is_op(step, "Gemm") && weight->shape.rank == 2 && !int_attr(step, "transA", 0))
        study->usage->sizes[1] = dims[int_attr(step, "transB", 0) != 0];
}

/* onnxruntime-genai leaves the size of a head open in the cache's declaration. */
static void cache_note(const Study *study, const Step *step) {
    const Value *query = operand(study, step, 0);
    int64_t key_heads = int_attr(step, "kv_num_heads", 0), heads = int_attr(step, "num_heads", 0);
    if (study->type->shape.rank != 4 || MIN(heads, key_heads) < 1 || MAX(heads, key_heads) > INT32_MAX)
        return;
    study->usage->grouped = true;
    study->usage->sizes[1] = key_heads;
    bool packed = step->inputs[1] < 0;
    if (query && query->shape.rank == 3 && dim_known(query->shape.dims[2]))
        study->usage->sizes[3] = query->shape.dims[2] / (packed ? heads + 2 * key_heads : heads);
}

static Status reading_note(const Study *study, const Step *step, int input, Trail trail) {
    const char *op_type = step->node->op_type;
    DType dtype = study->type->dtype;
    bool counting = dtype_in(dtype, TYPES_INTEGER) || trail.whole;
    bool grouped = is_op(step, "GroupQueryAttention");
    study->usage->counted |= (grouped && input == 5) || (name_has(op_type, "EmbedLayerNorm") && input == 7);
    if (is_op(step, "Equal") && trail.kinship > DERIVED)
        classes_note(study, step, input, trail);
    for (size_t u = 0; u < COUNT_OF(uses); u++)
        if (counting && uses[u].input == input && is_op(step, uses[u].op_type))
            use_note(study, step, &uses[u], trail);
    TRY(vocabulary_note(study, step->node, trail));
    study->usage->convolved |=
        input == 0 && !counting && (name_has(op_type, "Conv") || name_has(op_type, "Pool"));
    if (trail.kinship == DERIVED || trail.offset)
        return OK;
    for (size_t d = 0; d < COUNT_OF(describers); d++)
        if (dtype_in(dtype, TYPES_INTEGER) && trail.kinship == SAME_LAYOUT && describers[d].input == input &&
            strncmp(op_type, describers[d].op_type, strlen(describers[d].op_type)) == 0)
            form_note(study, step, describers[d].form);
    if (grouped && (input == 3 || input == 4) && trail.kinship == SAME_LAYOUT)
        cache_note(study, step);
    if (input == 0 && trail.kinship == SAME_LAYOUT)
        sizes_note(study, step);
    if (name_has(op_type, "TreeEnsemble"))
        return trees_note(study, step->node, trail);
    double number;
    bool against_scalar = input < 2 && scalar_operand(study, step, 1 - input, &number);
    /* 1 - x, and x as a boolean, are what models do with a mask. */
    if (counting && study->type->shape.rank > 1 && study->usage->role == ROLE_PLAIN)
        study->usage->like_mask |= (is_op(step, "Cast") && int_attr(step, "to", 0) == DT_BOOL) ||
                                   (is_op(step, "Sub") && input == 1 && against_scalar && number == 1);
    bool compares = name_has(op_type, "Less") || name_has(op_type, "Greater") || is_op(step, "Equal");
    /* What a loop compares is its bound. */
    if (compares && counting && study->in_loop && !against_scalar && study->type->shape.rank < 2)
        study->usage->role = MAX(study->usage->role, ROLE_POSITIVE);
    return compares && against_scalar ? threshold_add(study, -1, number) : OK;
}

/* Pipelines join their inputs into one table, and pick columns from it for each encoder. */
static Trail columns_follow(const Study *study, const Step *step, int input, Trail trail) {
    const Shape *own = &study->type->shape;
    int64_t axis = is_op(step, "ArrayFeatureExtractor") ? -1 : int_attr(step, "axis", 0);
    bool by_column = own->rank == 2 && (axis == 1 || axis == -1);
    double picked;
    if (trail.columns != COLUMNS_FROM || trail.kinship == SAME_LAYOUT || is_op(step, "Cast"))
        return trail;
    if (by_column && is_op(step, "Concat")) {
        for (int k = 0; k < input && trail.columns; k++) {
            const Value *part = operand(study, step, k);
            int64_t width = part && part->shape.rank == 2 ? part->shape.dims[1] : -1;
            trail.columns =
                width >= 0 && width < INT32_MAX && trail.column < INT32_MAX ? COLUMNS_FROM : COLUMNS_LOST;
            trail.column += trail.columns ? width : 0;
        }
        return trail;
    }
    bool picks = is_op(step, "Gather") || is_op(step, "ArrayFeatureExtractor");
    trail.columns = by_column && picks && scalar_operand(study, step, 1, &picked) && picked >= 0
                        ? COLUMN_ONLY
                        : COLUMNS_LOST;
    if (!trail.columns)
        return trail;
    trail.column = (int64_t)picked - trail.column;
    return trail.column < 0 || (dim_known(own->dims[1]) && trail.column >= own->dims[1]) ? (Trail){STRANGER}
                                                                                         : trail;
}

static Trail trail_through(const Study *study, const Step *step, int input, Trail trail) {
    if (is_op(step, "Scaler") && !trail.scaler) {
        trail.scaler = step->node;
        return trail;
    }
    int64_t to = is_op(step, "Cast") ? int_attr(step, "to", 0) : 0;
    trail.whole |= to == DT_I32 || to == DT_I64;
    for (size_t c = 0; c < COUNT_OF(carriers); c++)
        if ((carriers[c].input == input || carriers[c].input == ANY_INPUT) &&
            is_op(step, carriers[c].op_type)) {
            trail.kinship = MIN(trail.kinship, carriers[c].kinship);
            return columns_follow(study, step, input, trail);
        }
    double number;
    if ((dtype_in(study->type->dtype, TYPES_INTEGER) || trail.whole) && is_op(step, "Add") && input < 2 &&
        scalar_operand(study, step, 1 - input, &number) && llabs(trail.offset) < INT32_MAX)
        return (Trail){trail.kinship, trail.offset + (int64_t)number, .whole = trail.whole, trail.counter};
    /* Nothing of the input's own range is left in a shape, a comparison, or what it looked up. */
    static const char *const ends[] = {"Shape", "Size", "Equal",   "Less", "Greater", "Gather",
                                       "Arg",   "Mod",  "NonZero", "TopK", "Embed"};
    for (size_t e = 0; e < COUNT_OF(ends); e++)
        if (strncmp(step->node->op_type, ends[e], strlen(ends[e])) == 0)
            return (Trail){STRANGER};
    return (Trail){is_op(step, "MatMul") || is_op(step, "Gemm") ? STRANGER : DERIVED};
}

static Status study_run(const Study *study);

/* A body's last inputs are the outer values that it reads. */
static Status body_study(const Study *outer, const Step *step, const Plan *body) {
    Ctx *cx = outer->cx;
    int captured = step->input_count - step->node->input_count, own = body->input_count - captured;
    Value **known = CTX_NEW(cx, Value *, (size_t)body->slot_count);
    Study study = {cx, body, known, CTX_NEW(cx, Trail, (size_t)body->slot_count), outer->usage, outer->type};
    NEED(cx, known && study.trails);
    for (int slot = 0; slot < body->slot_count; slot++)
        known[slot] = body->slots[slot].constant;
    for (int k = 0; k < captured && own >= 0; k++) {
        int slot = step->inputs[step->node->input_count + k];
        if (slot < 0)
            continue;
        known[body->inputs[own + k]] = outer->known[slot];
        study.trails[body->inputs[own + k]] = outer->trails[slot];
    }
    /* A Loop's inputs stand at the same places in its body. Its bound is there as the counter. */
    for (int k = 0; is_op(step, "Loop") && k < MIN(own, step->node->input_count); k++) {
        Trail *trail = &study.trails[body->inputs[k]];
        *trail = step->inputs[k] < 0 ? (Trail){STRANGER} : outer->trails[step->inputs[k]];
        trail->kinship = MIN(trail->kinship, SAME_VALUES);
        trail->counter |= k == 0;
    }
    study.in_loop = outer->in_loop || is_op(step, "Loop");
    return study_run(&study);
}

static Status step_study(const Study *study, const Step *step) {
    bool related = false;
    for (int input = 0; input < step->input_count; input++) {
        Trail trail = step->inputs[input] < 0 ? (Trail){STRANGER} : study->trails[step->inputs[input]];
        if (trail.kinship == STRANGER)
            continue;
        related = true;
        if (!step->forwards && input < step->node->input_count)
            TRY(reading_note(study, step, input, trail));
        Trail next = step->forwards ? trail : trail_through(study, step, input, trail);
        for (int k = 0; k < step->output_count; k++)
            if (step->outputs[k] >= 0 && (!step->forwards || k == input) &&
                next.kinship > study->trails[step->outputs[k]].kinship)
                study->trails[step->outputs[k]] = next;
    }
    for (int b = 0; related && b < step->body_count; b++)
        TRY(body_study(study, step, step->bodies[b]));
    return OK;
}

static Status study_run(const Study *study) {
    TRY(ctx_check_time(study->cx));
    for (int s = 0; s < study->plan->step_count; s++)
        TRY(step_study(study, &study->plan->steps[s]));
    return OK;
}

/* Exporters' names for inputs are a convention that says what the graph cannot. */
static Role role_by_name(const char *name, const Type *type) {
    bool counting = dtype_in(type->dtype, TYPES_INTEGER);
    if (name_has(name, "mask") && type->shape.rank > 0)
        return ROLE_MASK;
    if (counting && (name_has(name, "position") || name_has(name, "pos_id")))
        return ROLE_POSITION;
    if (counting && (name_has(name, "length") || name_has(name, "_len") || name_has(name, "seqlen")))
        return ROLE_LENGTH;
    return name_has(name, "scale") || name_has(name, "temperature") || name_has(name, "speed") ? ROLE_POSITIVE
                                                                                               : ROLE_PLAIN;
}

Status usage_study(Ctx *cx, const Plan *plan, Value *const *known, int input, Usage *usage) {
    CTX_SCOPE(cx);
    const Slot *slot = &plan->slots[plan->inputs[input]];
    if (!slot->type)
        return OK;
    Study study = {cx,    plan,      known, ctx_scratch(cx, (size_t)plan->slot_count, sizeof(Trail)),
                   usage, slot->type};
    NEED(cx, study.trails);
    memset(study.trails, 0, (size_t)plan->slot_count * sizeof(Trail));
    study.trails[plan->inputs[input]] = (Trail){SAME_LAYOUT, .columns = COLUMNS_FROM};
    TRY(study_run(&study));
    Role named = role_by_name(slot->name, slot->type);
    usage->role = MAX(usage->role, named);
    if (usage->like_mask && usage->role <= ROLE_INDEX && !usage->bound && !usage->extent)
        usage->role = ROLE_MASK;
    return OK;
}
