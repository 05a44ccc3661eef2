/* Changes a model as a model: shapes, dtypes, values, attributes, wiring, operators and opsets. The
 * result loads, so it gets past the loader to the operators. New nodes follow the op table, so an
 * operator is fuzzed from the day it is added. */
#include "fuzz.h"

#include "model/codec.h"

/* A decoded model is ours alone, so the const of its parts may be cast away. */
typedef struct Mutation {
    Ctx *cx;
    Rng rng;
    Model *model;
    Graph *graph;
    OpList ops;
} Mutation;

static bool one_in(Mutation *m, size_t times) {
    return pick(&m->rng, times) == 0;
}

static int64_t some_integer(Mutation *m) {
    static const int64_t edges[] = {
        7,         16,       32,       64,       100,           127,       255,
        1000,      -128,     -1000,    1 << 16,  1 << 20,       INT32_MAX, INT32_MIN,
        1L << 31,  1L << 32, 1L << 39, 1L << 62, INT64_MAX - 1, INT64_MAX, INT64_MIN,
        -INT64_MAX};
    return one_in(m, 4) ? PICK(&m->rng, edges) : (int64_t)pick(&m->rng, 9) - (one_in(m, 3) ? 4 : 0);
}

static double some_number(Mutation *m) {
    static const double edges[] = {NAN, INFINITY, -INFINITY, -0.0,  1e-40, 1e-8,
                                   0.5, 0.999,    1e10,      -1e10, 3e38,  1e300};
    return one_in(m, 3) ? PICK(&m->rng, edges) : one_in(m, 2) ? (double)some_integer(m) : rng_normal(&m->rng);
}

static Str some_string(Mutation *m) {
    static const char *const words[] = {"",
                                        "a",
                                        "a b",
                                        "\xC3\xA9",
                                        "\xFF",
                                        ".",
                                        "a*",
                                        "(a|b)+$",
                                        "1.5",
                                        "NaN",
                                        "NOTSET",
                                        "SAME_UPPER",
                                        "SAME_LOWER",
                                        "VALID",
                                        "constant",
                                        "reflect",
                                        "edge",
                                        "wrap",
                                        "nearest",
                                        "linear",
                                        "cubic",
                                        "floor",
                                        "ceil",
                                        "asymmetric",
                                        "align_corners",
                                        "tf_crop_and_resize",
                                        "not_larger",
                                        "not_smaller",
                                        "border",
                                        "reflection",
                                        "reverse",
                                        "bidirectional",
                                        "none",
                                        "add",
                                        "mul",
                                        "max",
                                        "min",
                                        "sum",
                                        "mean",
                                        "avg",
                                        "tanh",
                                        "Relu",
                                        "Sigmoid",
                                        "LeakyRelu",
                                        "Clip",
                                        "LEFT",
                                        "RIGHT",
                                        "LOWER",
                                        "UPPER",
                                        "SOFTMAX",
                                        "LOGISTIC",
                                        "PROBIT",
                                        "RBF",
                                        "POLY",
                                        "LEAF",
                                        "BRANCH_LT",
                                        "BRANCH_EQ",
                                        "MAX",
                                        "AVERAGE",
                                        "IDF",
                                        "TO_STRING",
                                        "SPARSE",
                                        "ij,jk",
                                        "...i,i->...",
                                        "ii"};
    const char *word = PICK(&m->rng, words);
    return (Str){word, strlen(word)};
}

static int64_t some_size(Mutation *m) {
    return one_in(m, 8) ? 0 : one_in(m, 8) ? (int64_t)pick(&m->rng, 70) : 1 + (int64_t)pick(&m->rng, 4);
}

static DType some_dtype(Mutation *m, DTypes allowed) {
    for (;;) {
        DType dtype = one_in(m, 3) ? DT_F32 : (DType)(1 + pick(&m->rng, DT_COUNT - 1));
        if (!allowed || dtype_in(dtype, allowed))
            return dtype;
    }
}

static void set_element(Mutation *m, Tensor *x, size_t index) {
    if (x->dtype == DT_STRING)
        ((Str *)x->data)[index] = some_string(m);
    else if (x->dtype == DT_I64)
        ((int64_t *)x->data)[index] = some_integer(m);
    else if (dtype_in(x->dtype, TYPES_REAL))
        tensor_set(x, index, dtype_is_float(x->dtype) ? some_number(m) : (double)some_integer(m));
}

/* A writable tensor that repeats the elements of `like` if it can; `like` if it would be large. */
static Tensor *remake(Mutation *m, Tensor *like, DType dtype, const Shape *shape) {
    int64_t count = shape_product(shape, 0, shape->rank);
    Tensor *x = count >= 0 && count <= 4096 ? tensor_zeros(m->cx, dtype, shape) : NULL;
    const Tensor *old = x && like ? tensor_cast(m->cx, like, dtype) : NULL;
    size_t size = dtype_size(dtype);
    for (size_t k = 0; x && k < x->count; k++)
        if (old && old->count)
            memcpy((char *)x->data + k * size, (char *)old->data + k % old->count * size, size);
        else
            set_element(m, x, k);
    return x ? x : like;
}

static Tensor *some_tensor(Mutation *m, DTypes allowed) {
    Shape shape = {.rank = (int)pick(&m->rng, 5)};
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = one_in(m, 10) ? 0 : 1 + (int64_t)pick(&m->rng, 3);
    Tensor *x = remake(m, NULL, some_dtype(m, allowed), &shape);
    EXPECT(x, "the mutator has no memory");
    return x;
}

static Tensor *change_tensor(Mutation *m, Tensor *x) {
    Shape shape = x->shape;
    size_t how = pick(&m->rng, 10), axis = pick(&m->rng, (size_t)shape.rank);
    if (how < 2 && shape.rank) {
        shape.dims[axis] = x->count || one_in(m, 2) ? some_size(m) : 1L << pick(&m->rng, 38);
    } else if (how == 2 && shape.rank) {
        shape.dims[axis] = shape.dims[--shape.rank];
    } else if (how == 3) {
        for (int more = one_in(m, 8) ? MAX_RANK : 1; more > 0 && shape.rank < MAX_RANK; more--)
            shape.dims[shape.rank++] = 1;
    }
    Tensor *y = remake(m, x, how == 4 && one_in(m, 2) ? some_dtype(m, 0) : x->dtype, &shape);
    for (size_t k = 0; how > 4 && y != x && k < (how == 5 ? y->count : MIN(y->count, 1)); k++)
        set_element(m, y, pick(&m->rng, y->count));
    return y;
}

/* A copy of the array with room for `more` zeroed items. */
static void *grown(Mutation *m, const void *items, size_t count, size_t more, size_t size) {
    void *copy = ctx_alloc(m->cx, count + more, size);
    EXPECT(copy, "the mutator has no memory");
    return count ? memcpy(copy, items, count * size) : copy;
}

#define APPEND(m, items, count, item)                                                                        \
    do {                                                                                                     \
        __typeof__(item) appended = (item);                                                                  \
        char *bytes = grown(m, items, (size_t)(count), 1, sizeof appended);                                  \
        memcpy(bytes + (size_t)(count)++ * sizeof appended, &appended, sizeof appended);                     \
        (items) = (void *)bytes;                                                                             \
    } while (0)

static const char *fresh_name(Mutation *m) {
    const char *name = ctx_printf(m->cx, "v%zu", pick(&m->rng, 1000000));
    return name ? name : "v";
}

static void change_list(Mutation *m, Attr *attr) {
    size_t size = attr->kind == ATTR_FLOATS ? sizeof(float)
                  : attr->kind == ATTR_INTS ? sizeof(int64_t)
                                            : sizeof(Str);
    size_t old = attr->count, more = !old ? pick(&m->rng, 7) : one_in(m, 5);
    void *items = grown(m, attr->ints, old, more, size);
    attr->ints = items;
    attr->count = old + more - (old && !more && one_in(m, 5));
    size_t first = more ? old : pick(&m->rng, old);
    for (size_t k = first; k < (more ? old + more : MIN(first + 1, old)); k++)
        if (attr->kind == ATTR_FLOATS)
            ((float *)items)[k] = (float)some_number(m);
        else if (attr->kind == ATTR_INTS)
            ((int64_t *)items)[k] = some_integer(m);
        else
            ((Str *)items)[k] = some_string(m);
}

static void change_attr(Mutation *m, Attr *attr) {
    if (attr->kind == ATTR_INT)
        attr->i = one_in(m, 6) ? some_dtype(m, 0) : some_integer(m);
    else if (attr->kind == ATTR_FLOAT)
        attr->f = (float)some_number(m);
    else if (attr->kind == ATTR_STRING)
        attr->s = some_string(m);
    else if (attr->kind == ATTR_TENSOR)
        attr->tensor = attr->tensor ? change_tensor(m, attr->tensor) : some_tensor(m, 0);
    else if (attr->kind == ATTR_FLOATS || attr->kind == ATTR_INTS || attr->kind == ATTR_STRINGS)
        change_list(m, attr);
}

static void add_attr(Mutation *m, Node *node, const AttrSpec *spec) {
    Attr attr = {spec->fallback.name, spec->fallback.kind};
    if (attr.kind == ATTR_GRAPH || attr.kind == ATTR_TYPE || node_attr(node, attr.name))
        return;
    change_attr(m, &attr);
    APPEND(m, node->attrs, node->attr_count, attr);
}

static void set_opset(Mutation *m, const OpDef *def) {
    Opsets *opsets = &m->model->opsets;
    for (int k = 0; k < opsets->count; k++) {
        if (strcmp(opsets->items[k].domain, op_domain(def)) == 0) {
            ((Opset *)opsets->items)[k].version = def->since;
            return;
        }
    }
    APPEND(m, opsets->items, opsets->count, ((Opset){op_domain(def), def->since}));
}

/* Any row of the node's operator, or NULL. */
static const OpDef *some_row_of(Mutation *m, const Node *node) {
    const OpDef *chosen = NULL;
    size_t seen = 0;
    VEC_EACH (def, &m->ops)
        if (strcmp((*def)->name, node->op_type) == 0 && strcmp(op_domain(*def), node->domain) == 0 &&
            one_in(m, ++seen))
            chosen = *def;
    return chosen;
}

/* An initializer, or the result of a node before the one at `place`. */
static const char *some_input(Mutation *m, int place, DTypes allowed) {
    Graph *graph = m->graph;
    const Node *earlier = place ? &graph->nodes[pick(&m->rng, (size_t)place)] : NULL;
    if (earlier && earlier->output_count && one_in(m, 2))
        return earlier->outputs[pick(&m->rng, (size_t)earlier->output_count)];
    const Initializer *old = graph->initializer_count
                                 ? &graph->initializers[pick(&m->rng, (size_t)graph->initializer_count)]
                                 : NULL;
    if (old && one_in(m, 2) && (!allowed || dtype_in(old->tensor->dtype, allowed)))
        return old->name;
    Initializer fresh = {fresh_name(m), some_tensor(m, allowed)};
    APPEND(m, graph->initializers, graph->initializer_count, fresh);
    return fresh.name;
}

static DTypes types_of_letter(const OpDef *def, char letter, DType first) {
    static const DTypes usual['z' + 1] = {
        ['f'] = TYPE(DT_F32), ['r'] = TYPE(DT_F32), ['i'] = TYPES_INDEX,   ['l'] = TYPE(DT_I64),
        ['w'] = TYPE(DT_I32), ['n'] = TYPES_REAL,   ['b'] = TYPE(DT_BOOL), ['s'] = TYPE(DT_STRING)};
    return letter == 'T'   ? TYPE(first)
           : letter == 'U' ? def->types_u
           : letter == 'V' ? def->types_v
                           : usual[(int)letter];
}

static void add_node(Mutation *m) {
    const OpDef *def = m->ops.items[pick(&m->rng, m->ops.count)];
    Node node = {"", def->name, op_domain(def), ""};
    DType first = some_dtype(m, def->types);
    bool outputs = false;
    for (const char *at = def->signature; *at; at++) {
        outputs |= *at == ':';
        if (strchr(":?*", *at))
            continue;
        bool omitted = at[1] == '?' && one_in(m, 2);
        if (outputs)
            APPEND(m, node.outputs, node.output_count, omitted ? "" : fresh_name(m));
        else
            APPEND(m, node.inputs, node.input_count,
                   omitted ? "" : some_input(m, m->graph->node_count, types_of_letter(def, *at, first)));
    }
    for (const AttrSpec *spec = def->attrs; spec && spec->fallback.name; spec++)
        if (spec->rule == SPEC_REQUIRED || one_in(m, 4))
            add_attr(m, &node, spec);
    if (!m->graph->node_count || opsets_version(&m->model->opsets, node.domain) < def->since)
        set_opset(m, def);
    APPEND(m, m->graph->nodes, m->graph->node_count, node);
    APPEND(m, m->graph->outputs, m->graph->output_count,
           ((ValueInfo){node.outputs[0], {.shape.rank = RANK_UNKNOWN}}));
}

static void change_node(Mutation *m, Node *node, int place) {
    Attr *attr = node->attr_count ? (Attr *)&node->attrs[pick(&m->rng, (size_t)node->attr_count)] : NULL;
    const OpDef *def = some_row_of(m, node);
    size_t how = pick(&m->rng, 16), specs = 0;
    while (def && def->attrs && def->attrs[specs].fallback.name)
        specs++;
    if (how < 6 && attr && !attr->reference)
        change_attr(m, attr);
    else if (how < 10 && specs)
        add_attr(m, node, &def->attrs[pick(&m->rng, specs)]);
    else if (how == 10 && attr)
        *attr = node->attrs[--node->attr_count];
    else if (how == 11 && def && one_in(m, 3))
        set_opset(m, def);
    else if (how == 12)
        APPEND(m, node->outputs, node->output_count, fresh_name(m));
    else if (how == 13 || !node->input_count)
        APPEND(m, node->inputs, node->input_count, one_in(m, 4) ? "" : some_input(m, place, 0));
    else
        ((const char **)node->inputs)[pick(&m->rng, (size_t)node->input_count)] =
            how == 14 ? "" : some_input(m, place, 0);
}

static bool some_row_accepts(Mutation *m, const Node *node) {
    const OpDef *def = some_row_of(m, node);
    return def && op_check_node(def, node, &m->cx->err) == OK;
}

/* A node that no row accepts never reaches its operator, so most such changes are dropped. */
static void change_some_node(Mutation *m) {
    int place = (int)pick(&m->rng, (size_t)m->graph->node_count);
    for (int tries = 0; tries < 8; tries++) {
        Node node = m->graph->nodes[place];
        node.attrs = grown(m, node.attrs, (size_t)node.attr_count, 1, sizeof(Attr));
        node.inputs = grown(m, node.inputs, (size_t)node.input_count, 1, sizeof(char *));
        change_node(m, &node, place);
        if (tries == 7 || some_row_accepts(m, &node)) {
            ((Node *)m->graph->nodes)[place] = node;
            return;
        }
    }
}

/* Changes one size or one dtype wherever it occurs, which keeps the inputs of a node in agreement. */
static void change_everywhere(Mutation *m, const Tensor *example) {
    int64_t from = example->shape.dims[pick(&m->rng, (size_t)example->shape.rank)];
    int64_t to = example->count || one_in(m, 2) ? some_size(m) : 1L << pick(&m->rng, 38);
    DType old = example->dtype, dtype = one_in(m, 3) ? some_dtype(m, 0) : old;
    for (int k = 0; k < m->graph->initializer_count; k++) {
        Tensor **x = (Tensor **)&m->graph->initializers[k].tensor;
        Shape shape = (*x)->shape;
        for (int axis = 0; axis < shape.rank && dtype == old; axis++)
            shape.dims[axis] = shape.dims[axis] == from ? to : shape.dims[axis];
        *x = remake(m, *x, (*x)->dtype == old ? dtype : (*x)->dtype, &shape);
    }
}

/* Empties every tensor that has one size, and makes another of its sizes huge. That costs no memory, so
 * it finds loops and scratch that go by the dimensions. */
static void hollow_out(Mutation *m, const Shape *example) {
    int64_t emptied = example->dims[pick(&m->rng, (size_t)example->rank)];
    int64_t swollen = example->dims[pick(&m->rng, (size_t)example->rank)],
            huge = 1L << (30 + pick(&m->rng, 6));
    for (int k = 0; k < m->graph->initializer_count; k++) {
        Tensor **x = (Tensor **)&m->graph->initializers[k].tensor;
        Shape shape = (*x)->shape;
        bool empty = false;
        for (int axis = 0; axis < shape.rank; axis++) {
            bool empties = shape.dims[axis] == emptied && (emptied != swollen || !empty);
            shape.dims[axis] = empties ? 0 : shape.dims[axis] == swollen ? huge : shape.dims[axis];
            empty |= empties;
        }
        *x = remake(m, *x, (*x)->dtype, &shape);
    }
}

static Graph *some_graph(Mutation *m, const Graph *graph) {
    for (int k = 0; k < graph->node_count; k++)
        for (int at = 0; at < graph->nodes[k].attr_count; at++)
            if (graph->nodes[k].attrs[at].kind == ATTR_GRAPH && !graph->nodes[k].attrs[at].reference &&
                one_in(m, 3))
                return some_graph(m, graph->nodes[k].attrs[at].graph);
    return (Graph *)graph;
}

static void change_something(Mutation *m) {
    Graph *graph = m->graph = some_graph(m, &m->model->graph);
    Initializer *constant =
        graph->initializer_count
            ? (Initializer *)&graph->initializers[pick(&m->rng, (size_t)graph->initializer_count)]
            : NULL;
    size_t how = pick(&m->rng, 32);
    if (how == 0)
        *graph = (Graph){""};
    if (how < 2 || !graph->node_count)
        add_node(m);
    else if (how < 14 && constant)
        constant->tensor = change_tensor(m, constant->tensor);
    else if (how < 19 && constant)
        change_everywhere(m, constant->tensor);
    else if (how < 21 && constant)
        hollow_out(m, &constant->tensor->shape);
    else
        change_some_node(m);
}

void mutate_model(Bytes input, uint64_t seed, Text *output) {
    FUZZ_CONTEXT(cx);
    const Model *decoded;
    Model model = {10, "", .graph.name = ""};
    if (model_decode(cx, input, &(ModelFiles){0}, &decoded) == OK)
        model = *decoded;
    cx->heap.limit = 0;
    Mutation m = {cx, {seed}, &model};
    EXPECT(plan_list_ops(&m.ops, &cx->err) == OK, "no operators");
    do
        change_something(&m);
    while (one_in(&m, 3));
    if (model_encode(cx, &model, output) != OK)
        text_clear(output);
    vec_free(&m.ops);
}
