/* The graph IR to a ModelProto. Functions that return a pointer give NULL on failure. */
#include <limits.h>
#include <string.h>

#include "model/encoder.h"

void *encoder_alloc(Encoder *encoder, size_t count, size_t size) {
    void *block = arena_alloc(&encoder->arena, count, size);
    if (!block && encoder->status == OK)
        encoder->status = FAIL_MEMORY(&encoder->cx->err);
    return block;
}

void *message_new(Encoder *encoder, const ProtobufCMessageDescriptor *schema) {
    void *message = encoder_alloc(encoder, 1, schema->sizeof_message);
    if (message)
        protobuf_c_message_init(schema, message);
    return message;
}

/* The generated types lack const, but packing changes nothing. */
static char *unless_empty(const char *text) {
    return text && text[0] ? (char *)text : NULL;
}

static ProtobufCBinaryData *strs_encode(Encoder *encoder, const Str *strs, size_t count) {
    ProtobufCBinaryData *list = encoder_alloc(encoder, count, sizeof *list);
    for (size_t k = 0; list && k < count; k++)
        list[k] =
            (ProtobufCBinaryData){strs[k].length, strs[k].length ? (uint8_t *)strs[k].bytes : (uint8_t *)""};
    return list;
}

ProtobufCBinaryData elements_encode(Encoder *encoder, const Tensor *x) {
    if (dtype_info(x->dtype)->bits >= 8)
        return (ProtobufCBinaryData){tensor_bytes(x), x->data};
    ProtobufCBinaryData packed = {tensor_packed_bytes(x)};
    if ((packed.data = encoder_alloc(encoder, packed.len, 1)))
        tensor_pack_bits(x, packed.data);
    return packed;
}

Pb__TensorProto *tensor_encode(Encoder *encoder, const char *name, const Tensor *x) {
    if (value_is_abstract(x) && encoder->status == OK)
        encoder->status = INVALID(encoder->cx, "the data of '%s' is not there to be written", name);
    Pb__TensorProto *proto = message_new(encoder, &pb__tensor_proto__descriptor);
    if (!proto || value_is_abstract(x))
        return NULL;
    proto->name = unless_empty(name);
    proto->has_data_type = true, proto->data_type = x->dtype;
    proto->n_dims = (size_t)x->shape.rank, proto->dims = (int64_t *)x->shape.dims;
    if (x->dtype == DT_STRING)
        proto->n_string_data = x->count, proto->string_data = strs_encode(encoder, x->data, x->count);
    else
        proto->has_raw_data = true, proto->raw_data = elements_encode(encoder, x);
    return proto;
}

static Pb__TensorShapeProto__Dimension *dim_encode(Encoder *encoder, int64_t dim) {
    Pb__TensorShapeProto__Dimension *proto =
        message_new(encoder, &pb__tensor_shape_proto__dimension__descriptor);
    if (proto) {
        proto->has_dim_value = dim_known(dim), proto->dim_value = dim;
        proto->dim_param = unless_empty(ctx_symbol_name(encoder->cx, dim));
    }
    return proto;
}

static Pb__TypeProto__Tensor *tensor_type_encode(Encoder *encoder, const Type *type) {
    Pb__TypeProto__Tensor *proto = message_new(encoder, &pb__type_proto__tensor__descriptor);
    if (!proto)
        return NULL;
    proto->has_elem_type = true, proto->elem_type = type->dtype;
    if (type->shape.rank != RANK_UNKNOWN)
        proto->shape = message_new(encoder, &pb__tensor_shape_proto__descriptor);
    if (proto->shape)
        LIST_ENCODE(proto->shape, dim, type->shape.rank, dim_encode(encoder, type->shape.dims[k]));
    return proto;
}

/* Also NULL for a type of which nothing is known. */
static Pb__TypeProto *type_encode(Encoder *encoder, const Type *type) {
    if (!type || (type->kind == VALUE_TENSOR && !type->dtype && !type->optional))
        return NULL;
    Pb__TypeProto *proto = message_new(encoder, &pb__type_proto__descriptor);
    if (!proto)
        return NULL;
    if (type->optional) {
        Type present = *type;
        present.optional = false;
        proto->optional_type = message_new(encoder, &pb__type_proto__sequence__descriptor);
        if (proto->optional_type)
            proto->optional_type->elem_type = type_encode(encoder, &present);
    } else if (type->kind == VALUE_SEQUENCE) {
        proto->sequence_type = message_new(encoder, &pb__type_proto__sequence__descriptor);
        if (proto->sequence_type)
            proto->sequence_type->elem_type = type_encode(encoder, type->element);
    } else if (type->kind == VALUE_MAP) {
        proto->map_type = message_new(encoder, &pb__type_proto__map__descriptor);
        if (proto->map_type) {
            proto->map_type->has_key_type = true, proto->map_type->key_type = type->dtype;
            proto->map_type->value_type = type_encode(encoder, type->element);
        }
    } else {
        proto->tensor_type = tensor_type_encode(encoder, type);
    }
    return proto;
}

static Pb__ValueInfoProto *info_encode(Encoder *encoder, const ValueInfo *info) {
    Pb__ValueInfoProto *proto = message_new(encoder, &pb__value_info_proto__descriptor);
    if (proto)
        proto->name = (char *)info->name, proto->type = type_encode(encoder, &info->type);
    return proto;
}

static Pb__GraphProto *graph_encode(Encoder *encoder, const Graph *graph);

static Pb__AttributeProto *attr_encode(Encoder *encoder, const Attr *attr) {
    Pb__AttributeProto *proto = message_new(encoder, &pb__attribute_proto__descriptor);
    if (!proto)
        return NULL;
    proto->name = (char *)attr->name;
    proto->has_type = true, proto->type = attr->kind;
    proto->ref_attr_name = unless_empty(attr->reference);
    switch (attr->reference ? ATTR_ABSENT : attr->kind) {
    case ATTR_FLOAT:
        proto->has_f = true, proto->f = attr->f;
        break;
    case ATTR_INT:
        proto->has_i = true, proto->i = attr->i;
        break;
    case ATTR_STRING:
        proto->has_s = true, proto->s = (ProtobufCBinaryData){attr->s.length, (uint8_t *)attr->s.bytes};
        break;
    case ATTR_TENSOR:
        proto->t = tensor_encode(encoder, attr->name, attr->tensor);
        break;
    case ATTR_GRAPH:
        proto->g = graph_encode(encoder, attr->graph);
        break;
    case ATTR_FLOATS:
        proto->n_floats = attr->count, proto->floats = (float *)attr->floats;
        break;
    case ATTR_INTS:
        proto->n_ints = attr->count, proto->ints = (int64_t *)attr->ints;
        break;
    case ATTR_STRINGS:
        proto->n_strings = attr->count, proto->strings = strs_encode(encoder, attr->strings, attr->count);
        break;
    case ATTR_TYPE:
        proto->tp = type_encode(encoder, attr->type);
        break;
    default:
        break;
    }
    return proto;
}

Pb__NodeProto *node_encode(Encoder *encoder, const Node *node) {
    Pb__NodeProto *proto = message_new(encoder, &pb__node_proto__descriptor);
    if (!proto)
        return NULL;
    proto->name = unless_empty(node->name);
    proto->op_type = (char *)node->op_type;
    proto->domain = unless_empty(node->domain);
    proto->overload = unless_empty(node->overload);
    proto->n_input = (size_t)node->input_count, proto->input = (char **)node->inputs;
    proto->n_output = (size_t)node->output_count, proto->output = (char **)node->outputs;
    LIST_ENCODE(proto, attribute, node->attr_count, attr_encode(encoder, &node->attrs[k]));
    return proto;
}

static Pb__GraphProto *graph_encode(Encoder *encoder, const Graph *graph) {
    Pb__GraphProto *proto = message_new(encoder, &pb__graph_proto__descriptor);
    if (!proto)
        return NULL;
    proto->name = unless_empty(graph->name) ? (char *)graph->name : "graph"; /* ONNX's checker wants one */
    LIST_ENCODE(proto, node, graph->node_count, node_encode(encoder, &graph->nodes[k]));
    LIST_ENCODE(proto, initializer, graph->initializer_count,
                tensor_encode(encoder, graph->initializers[k].name, graph->initializers[k].tensor));
    LIST_ENCODE(proto, input, graph->input_count, info_encode(encoder, &graph->inputs[k]));
    LIST_ENCODE(proto, output, graph->output_count, info_encode(encoder, &graph->outputs[k]));
    LIST_ENCODE(proto, value_info, graph->value_info_count, info_encode(encoder, &graph->value_infos[k]));
    return proto;
}

Pb__OperatorSetIdProto *opset_encode(Encoder *encoder, const Opset *opset) {
    Pb__OperatorSetIdProto *proto = message_new(encoder, &pb__operator_set_id_proto__descriptor);
    if (proto) {
        proto->domain = (char *)opset->domain;
        proto->has_version = true, proto->version = opset->version;
    }
    return proto;
}

static bool function_declares(const Pb__FunctionProto *proto, const char *name) {
    for (size_t k = 0; k < proto->n_attribute; k++)
        if (strcmp(proto->attribute[k], name) == 0)
            return true;
    for (size_t k = 0; k < proto->n_attribute_proto; k++)
        if (proto->attribute_proto[k] && strcmp(proto->attribute_proto[k]->name, name) == 0)
            return true;
    return false;
}

/* The IR keeps no list of the attributes that lack a default, so find them by their uses. */
static void references_declare(Pb__FunctionProto *proto, const Graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        for (int k = 0; k < graph->nodes[n].attr_count; k++) {
            const Attr *attr = &graph->nodes[n].attrs[k];
            if (!attr->reference && attr->kind == ATTR_GRAPH)
                references_declare(proto, attr->graph);
            if (attr->reference && proto->n_attribute < MAX_NODE_ATTRS &&
                !function_declares(proto, attr->reference))
                proto->attribute[proto->n_attribute++] = (char *)attr->reference;
        }
}

static Pb__FunctionProto *function_encode(Encoder *encoder, const Function *function) {
    const Graph *body = &function->body;
    Pb__FunctionProto *proto = message_new(encoder, &pb__function_proto__descriptor);
    if (!proto)
        return NULL;
    proto->name = (char *)function->name;
    proto->domain = (char *)function->domain;
    proto->overload = unless_empty(function->overload);
    LIST_ENCODE(proto, input, body->input_count, (char *)body->inputs[k].name);
    LIST_ENCODE(proto, output, body->output_count, (char *)body->outputs[k].name);
    LIST_ENCODE(proto, node, body->node_count, node_encode(encoder, &body->nodes[k]));
    LIST_ENCODE(proto, attribute_proto, function->default_count,
                attr_encode(encoder, &function->defaults[k]));
    LIST_ENCODE(proto, opset_import, function->opsets.count,
                opset_encode(encoder, &function->opsets.items[k]));
    proto->attribute = (char **)encoder_alloc(encoder, MAX_NODE_ATTRS, sizeof(char *));
    if (proto->attribute)
        references_declare(proto, body);
    return proto;
}

typedef struct TextBuffer {
    ProtobufCBuffer base;
    Text *text;
} TextBuffer;

static void buffer_append(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
    if (length)
        text_append(((TextBuffer *)buffer)->text, data, length);
}

Status encoder_pack(Encoder *encoder, const Pb__ModelProto *proto, Text *out) {
    Error *err = &encoder->cx->err;
    TRY(encoder->status);
    if (pb__model_proto__get_packed_size(proto) > INT_MAX)
        return FAIL(err, ERR_LIMIT, "the model would be over protobuf's limit of 2 GB");
    TextBuffer buffer = {{buffer_append}, out};
    pb__model_proto__pack_to_buffer(proto, &buffer.base);
    return text_status(out, err);
}

static Status model_pack(Encoder *encoder, const Model *model, Text *out) {
    Pb__ModelProto root = PB__MODEL_PROTO__INIT, *proto = &root;
    proto->has_ir_version = true, proto->ir_version = model->ir_version;
    proto->producer_name = unless_empty(model->producer);
    proto->graph = graph_encode(encoder, &model->graph);
    LIST_ENCODE(proto, opset_import, model->opsets.count, opset_encode(encoder, &model->opsets.items[k]));
    LIST_ENCODE(proto, functions, model->function_count, function_encode(encoder, &model->functions[k]));
    return encoder_pack(encoder, proto, out);
}

Status model_encode(Ctx *cx, const Model *model, Text *out) {
    Encoder encoder = {.cx = cx};
    Status status = model_pack(&encoder, model, out);
    arena_free(&encoder.arena);
    return status;
}
