#include "eval/opaque.h"

#include "backends/onnxruntime.h"
#include "model/codec.h"

enum { IR_VERSION = 9 };

/* The distinct names among a node's inputs or outputs. */
typedef struct Ports {
    ValueInfo *infos;
    const char **names;
    Value **values;
    int count;
} Ports;

static int ports_find(const Ports *ports, const char *name) {
    int at = ports->count - 1;
    while (at >= 0 && strcmp(ports->names[at], name) != 0)
        at--;
    return at;
}

static Status type_of_value(Ctx *cx, const Value *x, Type *type) {
    *type = (Type){VALUE_TENSOR, .dtype = x->dtype, x->shape};
    if (x->kind == VALUE_TENSOR)
        return OK;
    if (x->kind != VALUE_SEQUENCE)
        return UNSUPPORTED(cx, "only tensors and sequences can be given to onnxruntime here");
    Type *element = ctx_scratch(cx, 1, sizeof *element);
    NEED(cx, element);
    *element = (Type){VALUE_TENSOR, .dtype = x->dtype, .shape.rank = RANK_UNKNOWN};
    *type = (Type){VALUE_SEQUENCE, .element = element};
    return OK;
}

/* Without `values`, each port is declared as a tensor of `dtype`. */
static Status ports_list(Ctx *cx, const char *const *names, int count, Value *const *values, DType dtype,
                         Ports *ports) {
    *ports = (Ports){ctx_scratch(cx, (size_t)count, sizeof(ValueInfo)),
                     ctx_scratch(cx, (size_t)count, sizeof(char *)),
                     ctx_scratch(cx, (size_t)count, sizeof(Value *))};
    NEED(cx, ports->infos && ports->names && ports->values);
    for (int k = 0; k < count; k++) {
        if (!*names[k] || (values && !values[k]) || ports_find(ports, names[k]) >= 0)
            continue;
        int at = ports->count++;
        ports->names[at] = names[k];
        ports->values[at] = values ? values[k] : NULL;
        ports->infos[at] = (ValueInfo){names[k], {.dtype = dtype, .shape.rank = RANK_UNKNOWN}};
        if (values)
            TRY(type_of_value(cx, values[k], &ports->infos[at].type));
    }
    return OK;
}

static Status session_of_node(Ctx *cx, const Node *node, int opset, const Ports *in, const Ports *out,
                              Session **session) {
    LOCAL_TEXT(file);
    Graph graph = {
        "", node, .inputs = in->infos, out->infos, .node_count = 1, .input_count = in->count, out->count};
    /* onnxruntime's own domains have one version each, whatever is assumed where a model imports none. */
    Opset import = strncmp(node->domain, "com.microsoft", strlen("com.microsoft")) == 0
                       ? (Opset){node->domain, 1}
                       : (Opset){node->domain, opset};
    TRY(model_encode(cx, &(Model){IR_VERSION, "", {&import, 1}, graph}, &file));
    return session_open(cx, &(SessionSetup){.bytes = {(const uint8_t *)file.bytes, file.length}}, session);
}

static Status run_opaque(Op *op) {
    Ctx *cx = op->cx;
    if (op->inferring)
        return FAIL(&cx->err, ERR_NOT_KNOWN, "the operator is not known");
    /* A function's call may leave out inputs that its node names. */
    Node node = *op->node;
    const char **names = ctx_scratch(cx, (size_t)node.input_count, sizeof(char *));
    NEED(cx, node.inputs = names);
    for (int k = 0; k < node.input_count; k++)
        names[k] = op->in[k] ? op->node->inputs[k] : "";
    Ports in, out;
    CLEANUP(session_close) Session *session = NULL;
    TRY(ports_list(cx, node.inputs, node.input_count, op->in, DT_UNKNOWN, &in));
    TRY(ports_list(cx, node.outputs, node.output_count, NULL, DT_UNKNOWN, &out));
    TRY(session_of_node(cx, &node, op->opset, &in, &out, &session));
    TRY(session_run(session, &(SessionCall){in.names, out.names, in.values, out.values, (size_t)in.count,
                                            (size_t)out.count}));
    for (int k = 0; k < op->out_count; k++)
        if (op_wants(op, k))
            TRY(op_yield(op, k, out.values[ports_find(&out, node.outputs[k])]));
    return OK;
}

/* onnxruntime's C API lists no operators. So it is shown the node, with guessed types, and may object to
 * anything but the name. */
static Status onnxruntime_knows(Ctx *cx, const Node *node, int opset, bool *known) {
    CTX_SCOPE(cx);
    Ports in, out;
    CLEANUP(session_close) Session *session = NULL;
    TRY(ports_list(cx, node->inputs, node->input_count, NULL, DT_F32, &in));
    TRY(ports_list(cx, node->outputs, node->output_count, NULL, DT_UNKNOWN, &out));
    Status status = session_of_node(cx, node, opset, &in, &out, &session);
    *known = status == OK || (session && !strstr(cx->err.message, "No Op registered") &&
                              !strstr(cx->err.message, "not a registered"));
    return status == ERR_MEMORY ? status : OK;
}

Status opaque_row(Ctx *cx, const Node *node, int opset, const OpDef **row) {
    *row = NULL;
    for (int k = 0; k < node->attr_count; k++)
        if (node->attrs[k].kind == ATTR_GRAPH) /* what it does with a subgraph could not be compared */
            return OK;
    VEC_EACH (made, &cx->opaque_rows)
        if ((*made)->since == opset && strcmp((*made)->name, node->op_type) == 0 &&
            strcmp((*made)->domain ? (*made)->domain : "", node->domain) == 0)
            *row = *made;
    bool known = false;
    if (!*row)
        TRY(onnxruntime_knows(cx, node, opset, &known));
    if (!known)
        return OK;
    OpDef def = {node->op_type,
                 opset,
                 "v*:v*",
                 .run = run_opaque,
                 .flags = OP_OPAQUE,
                 *node->domain ? node->domain : NULL};
    NEED(cx, *row = ctx_copy(cx, &def, 1, sizeof def));
    return vec_push(&cx->opaque_rows, *row, &cx->err);
}
