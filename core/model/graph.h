/* The graph IR: an ONNX model as plain structs. Everything lives until the run's context closes.
 * Names are never NULL, and are valid UTF-8 without NULs. The default domain is "". */
#pragma once

#include "base/text.h"
#include "tensor/value.h"

typedef struct Graph Graph;

/* A declared type. What the model leaves out is DT_UNKNOWN, RANK_UNKNOWN or DIM_UNKNOWN. */
typedef struct Type {
    ValueKind kind; /* never VALUE_NONE */
    bool optional;
    DType dtype;                /* a tensor's elements, or a map's keys */
    Shape shape;                /* a tensor's */
    const struct Type *element; /* a sequence's items, or a map's values; may be NULL */
} Type;

typedef struct ValueInfo {
    const char *name;
    Type type;
} ValueInfo;

/* The numbers are ONNX's. A sparse tensor is loaded as a dense ATTR_TENSOR. */
typedef enum AttrKind {
    ATTR_ABSENT,
    ATTR_FLOAT,
    ATTR_INT,
    ATTR_STRING,
    ATTR_TENSOR,
    ATTR_GRAPH,
    ATTR_FLOATS,
    ATTR_INTS,
    ATTR_STRINGS,
    ATTR_TYPE = 13
} AttrKind;

typedef struct Attr {
    const char *name;
    AttrKind kind;
    const char *reference; /* in a function's body, the caller's attribute that gives the value; else NULL */
    size_t count;          /* of a list */
    union {
        float f;
        int64_t i;
        Str s; /* terminated too */
        Tensor *tensor;
        const Graph *graph;
        const float *floats;
        const int64_t *ints;
        const Str *strings; /* each terminated too */
        const Type *type;
    };
} Attr;

typedef struct Node {
    const char *name, *op_type, *domain, *overload;
    const char *const *inputs, *const *outputs; /* "" for an omitted one */
    const Attr *attrs;
    int input_count, output_count, attr_count;
    int number; /* in a draft, its place among the file's nodes, from 1; 0 for a new one */
} Node;

typedef struct Initializer {
    const char *name;
    Tensor *tensor; /* dense; abstract if it is external and the load skipped such data */
    bool sparse;
    bool overridden; /* it is the default of an input that this run gives */
} Initializer;

struct Graph {
    const char *name;
    const Node *nodes;
    const Initializer *initializers;
    const ValueInfo *inputs, *outputs, *value_infos; /* inputs may repeat initializers' names */
    int node_count, initializer_count, input_count, output_count, value_info_count;
};

typedef struct Opset {
    const char *domain;
    int version;
} Opset;

typedef struct Opsets {
    const Opset *items;
    int count;
} Opsets;

typedef struct Function {
    const char *name, *domain, *overload;
    Graph body; /* inputs and outputs have unknown types */
    const Attr *defaults;
    int default_count;
    Opsets opsets;
} Function;

typedef struct Model {
    int64_t ir_version;
    const char *producer;
    Opsets opsets;
    Graph graph;
    const Function *functions;
    int function_count;
    const char *missing_file; /* of external data, if the load skipped any; else NULL */
    Bytes file;               /* that it was decoded from */
    size_t external_bytes;    /* of the files with its external data */
} Model;

/* 0 if the domain is not imported. */
int opsets_version(const Opsets *opsets, const char *domain);

/* The initializer of an input; NULL if there is no such input, or it has none. */
Tensor *graph_input_default(const Graph *graph, const char *name);

/* NULL if the node does not give it. */
const Attr *node_attr(const Node *node, const char *name);

/* By kind and value, not name. A graph equals only itself: what it means depends on its place, so eval/
 * compares those. */
bool attr_equal(const Attr *a, const Attr *b);

/* For users: 1e-05, [1,1,2,2], 'linear'. Long lists are cut short. NULL or absent gives "unset". */
void attr_describe(const Attr *attr, Text *text);

/* For users: float32[batch,3], sequence(int64[?]). */
void type_describe(const Ctx *cx, const Type *type, Text *text);

/* For users: [batch,3]; nothing for an unknown rank. Without a context, symbols are written as ?. */
void shape_describe(const Ctx *cx, const Shape *shape, Text *text);

/* For users: a small tensor by its elements, as int64 [1,2], and any other as float32[64,3]. */
void tensor_describe(const Tensor *x, Text *text);
