/* Looking things up in the graph IR, and comparing them. */
#include "model/graph.h"

#include <string.h>

#include "base/checked.h"

int opsets_version(const Opsets *opsets, const char *domain) {
    int version = 0; /* a domain that is imported twice binds to the higher version */
    for (int k = 0; k < opsets->count; k++)
        if (strcmp(opsets->items[k].domain, domain) == 0)
            version = MAX(version, opsets->items[k].version);
    return version;
}

Tensor *graph_input_default(const Graph *graph, const char *name) {
    bool is_input = false;
    for (int k = 0; k < graph->input_count; k++)
        is_input |= strcmp(graph->inputs[k].name, name) == 0;
    for (int k = 0; is_input && k < graph->initializer_count; k++)
        if (strcmp(graph->initializers[k].name, name) == 0)
            return graph->initializers[k].tensor;
    return NULL;
}

const Attr *node_attr(const Node *node, const char *name) {
    for (int k = 0; k < node->attr_count; k++)
        if (strcmp(node->attrs[k].name, name) == 0)
            return &node->attrs[k];
    return NULL;
}

static bool type_equal(const Type *a, const Type *b) {
    if (!a || !b)
        return a == b;
    return a->kind == b->kind && a->optional == b->optional && a->dtype == b->dtype &&
           shape_equal(&a->shape, &b->shape) && type_equal(a->element, b->element);
}

static bool bytes_equal(const void *a, const void *b, size_t size) {
    return !size || memcmp(a, b, size) == 0;
}

static bool strs_equal(const Str *a, const Str *b, size_t count) {
    for (size_t k = 0; k < count; k++)
        if (a[k].length != b[k].length || !bytes_equal(a[k].bytes, b[k].bytes, a[k].length))
            return false;
    return true;
}

bool attr_equal(const Attr *a, const Attr *b) {
    if (!a || !b)
        return a == b;
    if (a->kind != b->kind)
        return false;
    if (a->reference || b->reference)
        return a->reference && b->reference && strcmp(a->reference, b->reference) == 0;
    switch (a->kind) {
    case ATTR_FLOAT:
        return a->f == b->f || bytes_equal(&a->f, &b->f, sizeof a->f);
    case ATTR_INT:
        return a->i == b->i;
    case ATTR_STRING:
        return strs_equal(&a->s, &b->s, 1);
    case ATTR_TENSOR:
        return value_identical(a->tensor, b->tensor);
    case ATTR_GRAPH:
        return a->graph == b->graph;
    case ATTR_FLOATS:
        return a->count == b->count && bytes_equal(a->floats, b->floats, a->count * sizeof(float));
    case ATTR_INTS:
        return a->count == b->count && bytes_equal(a->ints, b->ints, a->count * sizeof(int64_t));
    case ATTR_STRINGS:
        return a->count == b->count && strs_equal(a->strings, b->strings, a->count);
    case ATTR_TYPE:
        return type_equal(a->type, b->type);
    default:
        return true;
    }
}
