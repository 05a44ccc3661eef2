/* The executor: holds a node to its row's signature, then runs it. */
#include "ops/table.h"

/* Reads one side of a signature, a parameter at a time. */
typedef struct Parameter {
    const char *rest;
    char letter; /* 0 past the end */
    bool optional, repeats;
} Parameter;

static Parameter parameter_at(const char *text) {
    if (!*text || *text == ':')
        return (Parameter){text};
    bool marked = text[1] == '?' || text[1] == '*';
    return (Parameter){text + 1 + marked, *text, marked, text[1] == '*'};
}

static Parameter parameter_next(Parameter now) {
    return now.repeats ? now : parameter_at(now.rest);
}

static const char *signature_outputs(const OpDef *def) {
    return strchr(def->signature, ':') + 1;
}

static DTypes letter_types(const OpDef *def, char letter) {
    static const DTypes fixed['z' + 1] = {
        ['f'] = TYPES_FLOAT,   ['n'] = TYPES_REAL,      ['i'] = TYPES_INDEX,
        ['l'] = TYPE(DT_I64),  ['w'] = TYPE(DT_I32),    ['r'] = TYPE(DT_F32),
        ['b'] = TYPE(DT_BOOL), ['s'] = TYPE(DT_STRING), ['t'] = TYPES_ALL};
    return letter == 'T'   ? def->types
           : letter == 'U' ? def->types_u
           : letter == 'V' ? def->types_v
                           : fixed[(int)letter];
}

static bool letter_is_variable(char letter) {
    return letter >= 'T' && letter <= 'V';
}

static Status check_arity(const OpDef *def, const Node *node, Error *err) {
    Parameter in = parameter_at(def->signature);
    for (int k = 0; k < node->input_count; k++, in = parameter_next(in)) {
        bool given = node->inputs[k][0];
        if (!in.letter && given)
            return FAIL(err, ERR_INVALID, "it has %d inputs, which is too many", node->input_count);
        if (in.letter && !given && (!in.optional || (in.repeats && in.letter != 'v')))
            return FAIL(err, ERR_INVALID, "input %d may not be omitted", k);
    }
    for (; in.letter && !in.repeats; in = parameter_next(in))
        if (!in.optional)
            return FAIL(err, ERR_INVALID, "it has %d inputs, which is too few", node->input_count);

    Parameter out = parameter_at(signature_outputs(def));
    for (int k = 0; k < node->output_count; k++, out = parameter_next(out))
        if (!out.letter && node->outputs[k][0])
            return FAIL(err, ERR_INVALID, "it has %d outputs, which is too many", node->output_count);
    return node->output_count ? OK : FAIL(err, ERR_INVALID, "it has no outputs");
}

static int within_signature(const char *signature, int count) {
    int known = 0;
    for (Parameter at = parameter_at(signature); known < count && at.letter; at = parameter_next(at))
        known++;
    return known;
}

void op_trim_counts(const OpDef *def, int *inputs, int *outputs) {
    *inputs = within_signature(def->signature, *inputs);
    *outputs = within_signature(signature_outputs(def), *outputs);
}

Status op_check_node(const OpDef *def, const Node *node, Error *err) {
    TRY(check_arity(def, node, err));
    for (int k = 0; k < node->attr_count; k++) {
        const Attr *attr = &node->attrs[k];
        const AttrSpec *spec = op_attr_spec(def, attr->name);
        if (!spec && strncmp(attr->name, "__", 2) == 0) /* the standard reserves these for tools' notes */
            continue;
        if (!spec)
            return FAIL(err, ERR_INVALID, "it has the unknown attribute '%s'", attr->name);
        if (spec->fallback.kind != attr->kind)
            return FAIL(err, ERR_INVALID, "its attribute '%s' has the wrong type", attr->name);
    }
    for (const AttrSpec *spec = def->attrs; spec && spec->fallback.name; spec++)
        if (spec->rule == SPEC_REQUIRED && !node_attr(node, spec->fallback.name))
            return FAIL(err, ERR_INVALID, "it lacks the attribute '%s'", spec->fallback.name);
    return OK;
}

/* The dtypes that T, U and V stand for in one execution. */
typedef struct Variables {
    DType of[3];
} Variables;

static Status check_input(const Op *op, int index, char letter, Variables *variables) {
    const Value *x = op->in[index];
    bool vague = op->inferring && x->kind == VALUE_TENSOR && x->dtype == DT_UNKNOWN;
    if (letter == 'v' || vague)
        return OK;
    if (x->kind != (letter == 'q' ? VALUE_SEQUENCE : VALUE_TENSOR))
        return INVALID(op->cx, "input %d must be a %s", index, letter == 'q' ? "sequence" : "tensor");
    if (letter == 'q')
        return OK;
    if (!dtype_in(x->dtype, letter_types(op->def, letter)))
        return INVALID(op->cx, "input %d cannot be %s", index, dtype_name(x->dtype));
    if (!letter_is_variable(letter))
        return OK;
    DType *bound = &variables->of[letter - 'T'];
    if (*bound != DT_UNKNOWN && *bound != x->dtype)
        return INVALID(op->cx, "input %d is %s, but must be %s like an earlier one", index,
                       dtype_name(x->dtype), dtype_name(*bound));
    *bound = x->dtype;
    return OK;
}

Status op_check_inputs(const Op *op) {
    Variables variables = {0};
    Parameter parameter = parameter_at(op->def->signature);
    for (int k = 0; k < op->in_count && parameter.letter; k++, parameter = parameter_next(parameter))
        if (op->in[k] && op->in[k]->dtype != DT_UNKNOWN)
            TRY(check_input(op, k, parameter.letter, &variables));
    return OK;
}

/* Gives each input the form that the row can take. */
static Status prepare_inputs(Op *op, Variables *variables) {
    Value **in = ctx_scratch(op->cx, (size_t)op->in_count, sizeof(Value *));
    NEED(op->cx, in);
    Parameter parameter = parameter_at(op->def->signature);
    for (int k = 0; k < op->in_count; k++, parameter = parameter_next(parameter)) {
        uint32_t bit = (uint32_t)1 << MIN(k, 31);
        Value *x = in[k] = op->in[k];
        if (!x || !parameter.letter) /* past the signature are the outer values of subgraphs */
            continue;
        TRY(check_input(op, k, parameter.letter, variables));
        if (!(op->def->symbolic & bit) && op_holds_symbols(op, x))
            NEED(op->cx, in[k] = tensor_abstract(op->cx, x->dtype, &x->shape));
        else if (x->kind == VALUE_TENSOR && !value_is_abstract(x) && !(op->def->unaligned & bit))
            NEED(op->cx, in[k] = tensor_aligned(op->cx, x));
    }
    op->in = in;
    return OK;
}

static bool inputs_too_vague(const Op *op) {
    for (int k = 0; k < op->in_count; k++) {
        const Value *x = op->in[k];
        if (x && x->kind == VALUE_TENSOR && (x->dtype == DT_UNKNOWN || x->shape.rank == RANK_UNKNOWN))
            return !(op->def->flags & OP_ANY_RANK);
    }
    return false;
}

/* What the signature alone says of an output. */
static Value *output_by_letter(const Op *op, char letter, const Variables *variables) {
    if (letter == 'q')
        return value_sequence(op->cx, DT_UNKNOWN, NULL, 0);
    DTypes types = letter ? letter_types(op->def, letter) : 0;
    DType dtype = letter_is_variable(letter) ? variables->of[letter - 'T'] : DT_UNKNOWN;
    if (__builtin_popcount(types) == 1)
        dtype = (DType)__builtin_ctz(types);
    return tensor_abstract(op->cx, dtype, SHAPE_UNKNOWN);
}

static Status finish_outputs(Op *op, const Variables *variables) {
    Parameter parameter = parameter_at(signature_outputs(op->def));
    for (int k = 0; k < op->out_count; k++, parameter = parameter_next(parameter)) {
        if (op->inferring && !op->out[k])
            NEED(op->cx, op->out[k] = output_by_letter(op, parameter.letter, variables));
        if (op->inferring || (op->out[k] && !value_is_abstract(op->out[k])))
            continue;
        if (op_wants(op, k))
            return UNSUPPORTED(op->cx, "output %d is not computed with these attributes", k);
        op->out[k] = NULL;
    }
    return OK;
}

Status op_execute(Op *op) {
    Variables variables = {0};
    memset(op->out, 0, (size_t)op->out_count * sizeof(Value *));
    TRY(prepare_inputs(op, &variables));
    Status status = op->inferring && inputs_too_vague(op) ? ERR_NOT_KNOWN : op->def->run(op);
    if (status != OK && !(op->inferring && status == ERR_NOT_KNOWN))
        return status;
    return finish_outputs(op, &variables);
}
