/* ModelProto to the graph IR. The pre-pass has bounded the recursion here and every count. */
#include <string.h>

#include "base/checked.h"
#include "base/magic.h"
#include "model/decode.h"

enum { ATTR_SPARSE_TENSOR = 11, MAX_OPSET = 1 << 20 };

static Status graph_decode(Decoder *decoder, const Pb__GraphProto *proto, Graph *graph);

static Status domain_decode(Ctx *cx, const char *text, const char **domain) {
    return name_decode(cx, strcmp(or_empty(text), "ai.onnx") == 0 ? "" : text, domain);
}

static Status names_decode(Ctx *cx, char *const *texts, size_t count, const char *const **names) {
    const char **list = CTX_NEW(cx, const char *, count);
    NEED(cx, list);
    *names = list;
    for (size_t k = 0; k < count; k++)
        TRY(name_decode(cx, texts[k], &list[k]));
    return OK;
}

/* Exporters write an unknown size as -1 or "?" too. */
static Status shape_decode(Ctx *cx, const Pb__TensorShapeProto *proto, Shape *shape) {
    if (!proto || proto->n_dim > MAX_RANK)
        return OK;
    shape->rank = (int)proto->n_dim;
    for (int axis = 0; axis < shape->rank; axis++) {
        const Pb__TensorShapeProto__Dimension *dim = proto->dim[axis];
        const char *symbol = or_empty(dim->dim_param);
        shape->dims[axis] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : DIM_UNKNOWN;
        if (!dim->has_dim_value && symbol[0] && strcmp(symbol, "?") != 0) {
            TRY(name_decode(cx, symbol, &symbol));
            TRY(ctx_symbol(cx, symbol, &shape->dims[axis]));
        }
    }
    return OK;
}

static Status type_decode(Ctx *cx, const Pb__TypeProto *proto, Type *type);

static Status type_decode_new(Ctx *cx, const Pb__TypeProto *proto, const Type **result) {
    Type *type = CTX_NEW(cx, Type, 1);
    NEED(cx, type);
    *result = type;
    return type_decode(cx, proto, type);
}

static Status type_decode(Ctx *cx, const Pb__TypeProto *proto, Type *type) {
    *type = (Type){.kind = VALUE_TENSOR, .shape.rank = RANK_UNKNOWN};
    if (!proto)
        return OK;
    const Pb__TypeProto__Tensor *tensor = proto->tensor_type ? proto->tensor_type : proto->sparse_tensor_type;
    const Pb__TypeProto *element = NULL;
    if (tensor) {
        type->dtype = dtype_of_code(tensor->elem_type);
        TRY(shape_decode(cx, tensor->shape, &type->shape));
    } else if (proto->optional_type) {
        TRY(type_decode(cx, proto->optional_type->elem_type, type));
        type->optional = true;
    } else if (proto->sequence_type) {
        type->kind = VALUE_SEQUENCE;
        element = proto->sequence_type->elem_type;
    } else if (proto->map_type) {
        type->kind = VALUE_MAP;
        type->dtype = dtype_of_code(proto->map_type->key_type);
        element = proto->map_type->value_type;
    }
    return element ? type_decode_new(cx, element, &type->element) : OK;
}

static Status infos_decode(Ctx *cx, Pb__ValueInfoProto *const *protos, size_t count, const ValueInfo **infos,
                           int *info_count) {
    ValueInfo *list = CTX_NEW(cx, ValueInfo, count);
    NEED(cx, list);
    *infos = list;
    *info_count = (int)count;
    for (size_t k = 0; k < count; k++) {
        TRY(name_decode(cx, protos[k]->name, &list[k].name));
        TRY(type_decode(cx, protos[k]->type, &list[k].type));
    }
    return OK;
}

/* Decodes whichever is given into a tensor that lasts as long as the model. */
static Status constant_decode(Decoder *decoder, const Pb__TensorProto *dense,
                              const Pb__SparseTensorProto *sparse, Tensor **tensor) {
    Ctx *cx = decoder->cx;
    CTX_SCOPE(cx);
    if (!dense && !sparse)
        return INVALID(cx, "it has no value");
    TRY(dense ? tensor_decode(decoder, dense, tensor) : sparse_decode(decoder, sparse, tensor));
    NEED(cx, ctx_keep(cx, *tensor));
    return OK;
}

/* The earliest files leave the kind to be told from the field that is set. */
static int attr_kind(const Pb__AttributeProto *proto) {
    const bool set[] = {
        [ATTR_FLOAT] = proto->has_f,     [ATTR_INT] = proto->has_i,
        [ATTR_STRING] = proto->has_s,    [ATTR_TENSOR] = proto->t != NULL,
        [ATTR_GRAPH] = proto->g != NULL, [ATTR_FLOATS] = proto->n_floats > 0,
        [ATTR_INTS] = proto->n_ints > 0, [ATTR_STRINGS] = proto->n_strings > 0,
    };
    for (int kind = 0; !proto->type && kind < (int)COUNT_OF(set); kind++)
        if (set[kind])
            return kind;
    return proto->type == ATTR_SPARSE_TENSOR ? ATTR_TENSOR : proto->type;
}

static Status attr_decode_strings(Ctx *cx, const Pb__AttributeProto *proto, Attr *attr) {
    Str *strings = CTX_NEW(cx, Str, proto->n_strings);
    NEED(cx, strings);
    attr->strings = strings;
    attr->count = proto->n_strings;
    for (size_t k = 0; k < attr->count; k++)
        TRY(str_decode(cx, proto->strings[k], &strings[k]));
    return OK;
}

static Status attr_decode_graph(Decoder *decoder, const Pb__GraphProto *proto, Attr *attr) {
    if (!proto)
        return INVALID(decoder->cx, "it has no value");
    Graph *graph = CTX_NEW(decoder->cx, Graph, 1);
    NEED(decoder->cx, graph);
    attr->graph = graph;
    return graph_decode(decoder, proto, graph);
}

static Status attr_decode(Decoder *decoder, const Pb__AttributeProto *proto, Attr *attr) {
    Ctx *cx = decoder->cx;
    int kind = attr_kind(proto);
    TRY(name_decode(cx, proto->name, &attr->name));
    if ((kind < ATTR_ABSENT || kind > ATTR_STRINGS) && kind != ATTR_TYPE)
        return UNSUPPORTED(cx, "attributes of type number %d are not supported", kind);
    attr->kind = (AttrKind)kind;
    if (or_empty(proto->ref_attr_name)[0])
        return name_decode(cx, proto->ref_attr_name, &attr->reference);
    switch (attr->kind) {
    case ATTR_FLOAT:
        attr->f = proto->f;
        return OK;
    case ATTR_INT:
        attr->i = proto->i;
        return OK;
    case ATTR_STRING:
        return str_decode(cx, proto->s, &attr->s);
    case ATTR_TENSOR:
        return constant_decode(decoder, proto->t, proto->sparse_tensor, &attr->tensor);
    case ATTR_GRAPH:
        return attr_decode_graph(decoder, proto->g, attr);
    case ATTR_FLOATS:
        attr->count = proto->n_floats;
        attr->floats = ctx_copy(cx, proto->floats, attr->count, sizeof(float));
        NEED(cx, attr->floats);
        return OK;
    case ATTR_INTS:
        attr->count = proto->n_ints;
        attr->ints = ctx_copy(cx, proto->ints, attr->count, sizeof(int64_t));
        NEED(cx, attr->ints);
        return OK;
    case ATTR_STRINGS:
        return attr_decode_strings(cx, proto, attr);
    case ATTR_TYPE:
        return type_decode_new(cx, proto->tp, &attr->type);
    default:
        return INVALID(cx, "it has no type and no value");
    }
}

static Status attrs_decode(Decoder *decoder, Pb__AttributeProto *const *protos, size_t count,
                           const Attr **attrs, int *attr_count) {
    Ctx *cx = decoder->cx;
    if (count > MAX_NODE_ATTRS)
        return FAIL(&cx->err, ERR_LIMIT, "it has %zu attributes, and the limit is %d", count, MAX_NODE_ATTRS);
    Attr *list = CTX_NEW(cx, Attr, count);
    NEED(cx, list);
    *attrs = list;
    *attr_count = (int)count;
    for (size_t k = 0; k < count; k++) {
        TRY_IN(&cx->err, attr_decode(decoder, protos[k], &list[k]), "attribute '%.100s'",
               or_empty(protos[k]->name));
        for (size_t earlier = 0; earlier < k; earlier++)
            if (strcmp(list[earlier].name, list[k].name) == 0)
                return INVALID(cx, "it has the attribute '%s' twice", list[k].name);
    }
    return OK;
}

static Status node_decode(Decoder *decoder, const Pb__NodeProto *proto, Node *node) {
    Ctx *cx = decoder->cx;
    TRY(name_decode(cx, proto->name, &node->name));
    TRY(name_decode(cx, proto->op_type, &node->op_type));
    TRY(domain_decode(cx, proto->domain, &node->domain));
    TRY(name_decode(cx, proto->overload, &node->overload));
    if (!node->op_type[0])
        return INVALID(cx, "it names no operator");
    node->input_count = (int)proto->n_input;
    node->output_count = (int)proto->n_output;
    TRY(names_decode(cx, proto->input, proto->n_input, &node->inputs));
    TRY(names_decode(cx, proto->output, proto->n_output, &node->outputs));
    return attrs_decode(decoder, proto->attribute, proto->n_attribute, &node->attrs, &node->attr_count);
}

static Status nodes_decode(Decoder *decoder, Pb__NodeProto *const *protos, size_t count, Graph *graph) {
    Node *nodes = CTX_NEW(decoder->cx, Node, count);
    NEED(decoder->cx, nodes);
    graph->nodes = nodes;
    graph->node_count = (int)count;
    for (size_t k = 0; k < count; k++) {
        const Pb__NodeProto *proto = protos[k];
        const char *label = or_empty(proto->name)[0] || !proto->n_output ? proto->name : proto->output[0];
        TRY_IN(&decoder->cx->err, node_decode(decoder, proto, &nodes[k]), "node '%.100s'", or_empty(label));
    }
    return OK;
}

static Status initializers_decode(Decoder *decoder, const Pb__GraphProto *proto, Graph *graph) {
    Ctx *cx = decoder->cx;
    size_t count = proto->n_initializer + proto->n_sparse_initializer;
    Initializer *list = CTX_NEW(cx, Initializer, count);
    NEED(cx, list);
    graph->initializers = list;
    graph->initializer_count = (int)count;
    for (size_t k = 0; k < count; k++) {
        const Pb__TensorProto *dense = k < proto->n_initializer ? proto->initializer[k] : NULL;
        const Pb__SparseTensorProto *sparse =
            dense ? NULL : proto->sparse_initializer[k - proto->n_initializer];
        const Pb__TensorProto *named = dense ? dense : sparse->values;
        list[k].sparse = !dense;
        TRY(name_decode(cx, named ? named->name : NULL, &list[k].name));
        TRY_IN(&cx->err, constant_decode(decoder, dense, sparse, &list[k].tensor), "initializer '%.100s'",
               list[k].name);
    }
    return OK;
}

static Status graph_decode(Decoder *decoder, const Pb__GraphProto *proto, Graph *graph) {
    Ctx *cx = decoder->cx;
    TRY(name_decode(cx, proto->name, &graph->name));
    TRY(infos_decode(cx, proto->input, proto->n_input, &graph->inputs, &graph->input_count));
    TRY(infos_decode(cx, proto->output, proto->n_output, &graph->outputs, &graph->output_count));
    TRY(infos_decode(cx, proto->value_info, proto->n_value_info, &graph->value_infos,
                     &graph->value_info_count));
    TRY(initializers_decode(decoder, proto, graph));
    return nodes_decode(decoder, proto->node, proto->n_node, graph);
}

static Status opsets_decode(Ctx *cx, Pb__OperatorSetIdProto *const *protos, size_t count, Opsets *opsets) {
    if (count > MAX_DOMAINS)
        return FAIL(&cx->err, ERR_LIMIT, "it imports %zu opsets, and the limit is %d", count, MAX_DOMAINS);
    Opset *list = CTX_NEW(cx, Opset, count);
    NEED(cx, list);
    *opsets = (Opsets){list, (int)count};
    for (size_t k = 0; k < count; k++) {
        TRY(domain_decode(cx, protos[k]->domain, &list[k].domain));
        if (protos[k]->version < 0 || protos[k]->version > MAX_OPSET)
            return INVALID(cx, "it imports the impossible opset version %lld", (long long)protos[k]->version);
        list[k].version = (int)protos[k]->version;
    }
    return OK;
}

static Status parameters_decode(Ctx *cx, char *const *names, size_t count, const ValueInfo **infos,
                                int *info_count) {
    ValueInfo *list = CTX_NEW(cx, ValueInfo, count);
    NEED(cx, list);
    *infos = list;
    *info_count = (int)count;
    for (size_t k = 0; k < count; k++) {
        TRY(name_decode(cx, names[k], &list[k].name));
        TRY(type_decode(cx, NULL, &list[k].type));
    }
    return OK;
}

static Status function_decode(Decoder *decoder, const Pb__FunctionProto *proto, Function *function) {
    Ctx *cx = decoder->cx;
    Graph *body = &function->body;
    TRY(name_decode(cx, proto->name, &function->name));
    TRY(domain_decode(cx, proto->domain, &function->domain));
    TRY(name_decode(cx, proto->overload, &function->overload));
    TRY(opsets_decode(cx, proto->opset_import, proto->n_opset_import, &function->opsets));
    TRY(attrs_decode(decoder, proto->attribute_proto, proto->n_attribute_proto, &function->defaults,
                     &function->default_count));
    body->name = function->name;
    TRY(parameters_decode(cx, proto->input, proto->n_input, &body->inputs, &body->input_count));
    TRY(parameters_decode(cx, proto->output, proto->n_output, &body->outputs, &body->output_count));
    TRY(infos_decode(cx, proto->value_info, proto->n_value_info, &body->value_infos,
                     &body->value_info_count));
    return nodes_decode(decoder, proto->node, proto->n_node, body);
}

static Status model_fill(Decoder *decoder, const Pb__ModelProto *proto, Model *model) {
    static const Opset first_opset = {"", 1};
    Ctx *cx = decoder->cx;
    const char *version = or_empty(proto->producer_version);
    model->ir_version = proto->ir_version;
    model->producer =
        ctx_printf(cx, "%s%s%s", or_empty(proto->producer_name), version[0] ? " " : "", version);
    NEED(cx, model->producer);
    TRY(opsets_decode(cx, proto->opset_import, proto->n_opset_import, &model->opsets));
    /* Imports came with IR version 3. They follow the graph, so a cut between the two is valid protobuf. */
    if (!model->opsets.count && proto->ir_version >= 3)
        return INVALID(cx, "the model imports no opset: it is truncated, or was saved without one");
    if (!model->opsets.count)
        model->opsets = (Opsets){&first_opset, 1};
    TRY(graph_decode(decoder, proto->graph, &model->graph));

    Function *functions = CTX_NEW(cx, Function, proto->n_functions);
    NEED(cx, functions);
    model->functions = functions;
    model->function_count = (int)proto->n_functions;
    for (size_t k = 0; k < proto->n_functions; k++)
        TRY_IN(&cx->err, function_decode(decoder, proto->functions[k], &functions[k]), "function '%.100s'",
               or_empty(proto->functions[k]->name));
    return OK;
}

/* What people send by mistake. NULL if it is none of these. */
static const char *file_recognise(Bytes bytes) {
    static const Magic known[] = {
        {MAGIC(0, "version https://git-lfs"),
         "a Git LFS pointer; run 'git lfs pull' to get the model itself"},
        {MAGIC(0, "\x80\x02"), "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
        {MAGIC(0, "\x80\x03"), "a Python pickle; export the model to ONNX"},
        {MAGIC(0, "\x80\x04"), "a Python pickle; export the model to ONNX"},
        {MAGIC(0, "\x80\x05"), "a Python pickle; export the model to ONNX"},
        {MAGIC(0, "PK\x03\x04"), "a zip archive"},
        {MAGIC(0, "\x1f\x8b"), "compressed with gzip; unpack it first"},
        {MAGIC(0, "\x93NUMPY"), "a numpy array"},
        {MAGIC(0, "\x89HDF"), "an HDF5 file, such as a Keras model; export the model to ONNX"},
        {MAGIC(0, "GGUF"), "a GGUF model"},
        {MAGIC(4, "TFL3"), "a TensorFlow Lite model; convert it to ONNX"},
        {MAGIC(4, "ORTM"), "in onnxruntime's own .ort format; use the .onnx it was made from"},
        {MAGIC(8, "{\""), "a safetensors file, which has weights but no graph"},
        {MAGIC(0, "<"), "HTML or XML, perhaps the error page of a failed download"},
        {MAGIC(0, "{"), "JSON"},
        {MAGIC(0, "ir_version"), "in protobuf's text format; save it in the binary format"},
    };
    const Magic *found = magic_find(bytes, known, COUNT_OF(known));
    return found ? found->meaning : NULL;
}

static Status model_parse(Ctx *cx, Bytes bytes, WireMessage *message) {
    if (!bytes.size)
        return INVALID(cx, "the file is empty");
    Status status = wire_parse(cx, bytes, &pb__model_proto__descriptor, message);
    if (status == OK && !((Pb__ModelProto *)message->root)->graph)
        status = INVALID(cx, "it has no graph");
    if (status == ERR_LIMIT)
        error_prefix(&cx->err, "the model cannot be loaded");
    if (status != ERR_INVALID)
        return status;
    /* Writers start with the IR version, so such a file is probably a damaged model. */
    if (bytes.data[0] == 0x08) {
        error_prefix(&cx->err, "the file is not a valid ONNX model");
        return status;
    }
    const char *what = file_recognise(bytes);
    return INVALID(cx, "the file is not an ONNX model%s%s", what ? ": it is " : "", or_empty(what));
}

Status model_decode(Ctx *cx, Bytes bytes, const ModelFiles *files, const Model **model) {
    LOCAL_MESSAGE(message);
    CLEANUP(decoder_free) Decoder decoder = {.cx = cx, .files = files};
    TRY(model_parse(cx, bytes, &message));
    Model *decoded = CTX_NEW(cx, Model, 1);
    NEED(cx, decoded);
    *model = decoded;
    TRY(model_fill(&decoder, message.root, decoded));
    decoded->missing_file = decoder.missing_file;
    decoded->file = bytes;
    VEC_EACH (file, &decoder.external)
        decoded->external_bytes += file->size;
    return OK;
}
