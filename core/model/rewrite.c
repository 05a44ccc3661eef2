/* Writes an edited model over the messages of its file, so that all else stays as it was. */
#include <stdio.h>
#include <string.h>

#include "model/encoder.h"

enum { LOCATION_EXTERNAL = 1, LEAST_EXTERNAL = 1024, PAGE = 4096 };

typedef struct Rewriter {
    Encoder encoder;
    const Model *original;
    const Pb__GraphProto *file;
    Table stored,
        edited; /* by name: places among the file's initializers, and the names that the edited graph has */
    const char *data_name;
    Text *data;
} Rewriter;

static void rewriter_close(Rewriter *rewriter) {
    arena_free(&rewriter->encoder.arena);
    table_free(&rewriter->stored);
    table_free(&rewriter->edited);
}

static bool holds_tensors(const Node *node) {
    for (int k = 0; k < node->attr_count; k++)
        if (node->attrs[k].kind == ATTR_TENSOR || node->attrs[k].kind == ATTR_GRAPH)
            return true;
    return false;
}

static Pb__NodeProto *node_rewrite(Rewriter *rewriter, const Node *node) {
    if (!node->number)
        return node_encode(&rewriter->encoder, node);
    Pb__NodeProto *own = rewriter->file->node[node->number - 1];
    const Node *before = &rewriter->original->graph.nodes[node->number - 1];
    /* Its tensors may lie in files that the new model does not have beside it. */
    bool same_attrs =
        node->attrs == before->attrs && !(rewriter->original->external_bytes && holds_tensors(node));
    Pb__NodeProto *proto = node_encode(&rewriter->encoder, node);
    if (!proto)
        return NULL;
    proto->base = own->base;
    proto->name = own->name;
    proto->domain = strcmp(node->domain, before->domain) == 0 ? own->domain : proto->domain;
    if (same_attrs)
        proto->n_attribute = own->n_attribute, proto->attribute = own->attribute;
    return proto;
}

static Pb__StringStringEntryProto *entry_encode(Encoder *encoder, const char *key, const char *text,
                                                size_t number) {
    enum { DIGITS = 24 };
    Pb__StringStringEntryProto *entry = message_new(encoder, &pb__string_string_entry_proto__descriptor);
    char *digits = encoder_alloc(encoder, DIGITS, 1);
    if (!entry || !digits)
        return NULL;
    snprintf(digits, DIGITS, "%zu", number);
    entry->key = (char *)key, entry->value = text ? (char *)text : digits;
    return entry;
}

/* On a page of its own, so that it can be mapped. */
static void tensor_move_out(Rewriter *rewriter, Pb__TensorProto *proto, const Tensor *x) {
    static const char padding[PAGE];
    Encoder *encoder = &rewriter->encoder;
    ProtobufCBinaryData bytes = elements_encode(encoder, x);
    text_append(rewriter->data, padding, (PAGE - rewriter->data->length % PAGE) % PAGE);
    Pb__StringStringEntryProto *entries[] = {entry_encode(encoder, "location", rewriter->data_name, 0),
                                             entry_encode(encoder, "offset", NULL, rewriter->data->length),
                                             entry_encode(encoder, "length", NULL, bytes.len)};
    proto->n_external_data = 0;
    LIST_ENCODE(proto, external_data, (int)COUNT_OF(entries), entries[k]);
    proto->has_data_location = true, proto->data_location = LOCATION_EXTERNAL;
    proto->has_raw_data = false;
    if (bytes.data)
        text_append(rewriter->data, bytes.data, bytes.len);
}

static Pb__TensorProto *initializer_rewrite(Rewriter *rewriter, const Initializer *initializer) {
    const Tensor *x = initializer->tensor;
    int place = table_get_name(&rewriter->stored, initializer->name);
    place = place >= 0 && rewriter->original->graph.initializers[place].tensor == x ? place : -1;
    Pb__TensorProto *proto = tensor_encode(&rewriter->encoder, initializer->name, x);
    if (proto && place >= 0)
        *proto = *rewriter->file->initializer[place];
    bool large =
        rewriter->original->external_bytes && x->dtype != DT_STRING && tensor_bytes(x) >= LEAST_EXTERNAL;
    if (proto && (place >= 0 ? proto->data_location == LOCATION_EXTERNAL : large))
        tensor_move_out(rewriter, proto, x);
    return proto;
}

static Status names_note(Rewriter *rewriter, const Graph *graph) {
    Error *err = &rewriter->encoder.cx->err;
    for (size_t k = 0; k < rewriter->file->n_initializer; k++)
        if (rewriter->file->initializer[k]->name)
            TRY(table_set_name(&rewriter->stored, rewriter->file->initializer[k]->name, (int)k, err));
    for (int k = 0; k < graph->value_info_count; k++)
        TRY(table_set_name(&rewriter->edited, graph->value_infos[k].name, k, err));
    return OK;
}

static Status graph_rewrite(Rewriter *rewriter, const Graph *graph, Pb__GraphProto *proto) {
    Encoder *encoder = &rewriter->encoder;
    const Pb__GraphProto *file = rewriter->file;
    TRY(names_note(rewriter, graph));
    *proto = *file;
    proto->n_node = proto->n_initializer = proto->n_value_info = 0;
    LIST_ENCODE(proto, node, graph->node_count, node_rewrite(rewriter, &graph->nodes[k]));
    proto->initializer = encoder_alloc(encoder, (size_t)graph->initializer_count, sizeof(void *));
    proto->value_info = encoder_alloc(encoder, file->n_value_info, sizeof(void *));
    TRY(encoder->status);
    for (int k = 0; k < graph->initializer_count; k++)
        if (!graph->initializers[k].sparse)
            proto->initializer[proto->n_initializer++] =
                initializer_rewrite(rewriter, &graph->initializers[k]);
    for (size_t k = 0; k < file->n_value_info; k++)
        if (file->value_info[k]->name && table_get_name(&rewriter->edited, file->value_info[k]->name) >= 0)
            proto->value_info[proto->n_value_info++] = file->value_info[k];
    return text_status(rewriter->data, &encoder->cx->err);
}

static Pb__FunctionProto *function_rewrite(Rewriter *rewriter, Pb__FunctionProto *own, const Graph *before,
                                           const Graph *body) {
    Encoder *encoder = &rewriter->encoder;
    Pb__FunctionProto *proto = body->nodes == before->nodes ? NULL : encoder_alloc(encoder, 1, sizeof *proto);
    if (!proto)
        return own;
    *proto = *own;
    proto->n_node = 0;
    LIST_ENCODE(proto, node, body->node_count, node_encode(encoder, &body->nodes[k]));
    return proto;
}

static void proto_free(Pb__ModelProto **proto) {
    if (*proto)
        pb__model_proto__free_unpacked(*proto, NULL);
}

Status model_rewrite(Ctx *cx, const Model *original, const Model *edited, const char *data_name, Text *out,
                     Text *data) {
    CLEANUP(proto_free)
    Pb__ModelProto *file = pb__model_proto__unpack(NULL, original->file.size, original->file.data);
    if (!file)
        return FAIL_MEMORY(&cx->err);
    CLEANUP(rewriter_close)
    Rewriter rewriter = {{cx}, original, file->graph, .data_name = data_name, .data = data};
    Encoder *encoder = &rewriter.encoder;
    Pb__ModelProto root = *file, *proto = &root;
    Pb__GraphProto graph;
    TRY(graph_rewrite(&rewriter, &edited->graph, proto->graph = &graph));
    proto->ir_version = edited->ir_version;
    proto->n_functions = 0;
    LIST_ENCODE(proto, functions, edited->function_count,
                function_rewrite(&rewriter, file->functions[k], &original->functions[k].body,
                                 &edited->functions[k].body));
    if (edited->opsets.count != original->opsets.count) {
        proto->n_opset_import = 0;
        LIST_ENCODE(proto, opset_import, edited->opsets.count,
                    opset_encode(encoder, &edited->opsets.items[k]));
    }
    return encoder_pack(encoder, proto, out);
}
