#include "fix/draft.h"

bool draft_ok(Draft *draft, Status status) {
    if (draft->status == OK)
        draft->status = status;
    return draft->status == OK;
}

static bool draft_has(Draft *draft, const void *pointer) {
    return draft_ok(draft, pointer ? OK : ctx_failure(draft->cx));
}

/* Those of subgraphs too, which a new name may not shadow. */
static Status note_names(Draft *draft, const Graph *graph) {
    Error *err = &draft->cx->err;
    for (int k = 0; k < graph->input_count; k++)
        TRY(table_set_name(&draft->names, graph->inputs[k].name, 1, err));
    for (int k = 0; k < graph->initializer_count; k++)
        TRY(table_set_name(&draft->names, graph->initializers[k].name, 1, err));
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        TRY(table_set_name(&draft->names, node->name, 1, err));
        for (int k = 0; k < node->output_count; k++)
            TRY(table_set_name(&draft->names, node->outputs[k], 1, err));
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == ATTR_GRAPH)
                TRY(note_names(draft, node->attrs[k].graph));
    }
    return OK;
}

Status draft_open(Draft *draft, Ctx *cx, const Model *model) {
    const Graph *graph = &model->graph;
    *draft = (Draft){cx, model};
    for (int k = 0; k < graph->node_count; k++) {
        Node node = graph->nodes[k];
        node.number = model->file.data ? k + 1 : node.number;
        TRY(vec_push(&draft->nodes, node, &cx->err));
    }
    for (int k = 0; k < graph->initializer_count; k++)
        TRY(vec_push(&draft->initializers, graph->initializers[k], &cx->err));
    for (int k = 0; k < model->opsets.count; k++)
        TRY(vec_push(&draft->opsets, model->opsets.items[k], &cx->err));
    NEED(cx, draft->functions = CTX_NEW(cx, Function, (size_t)model->function_count + 1));
    for (int k = 0; k < model->function_count; k++) {
        draft->functions[k] = model->functions[k];
        TRY(note_names(draft, &model->functions[k].body));
    }
    return note_names(draft, graph);
}

void draft_close(Draft *draft) {
    vec_free(&draft->nodes);
    vec_free(&draft->initializers);
    vec_free(&draft->opsets);
    vec_free(&draft->aliases);
    table_free(&draft->names);
}

const char *draft_name(Draft *draft, const char *like) {
    if (draft->outer)
        return like = draft_name(draft->outer, like), draft_ok(draft, draft->outer->status) ? like : NULL;
    const char *name = like && draft->status == OK ? ctx_printf(draft->cx, "%s.mended", like) : NULL;
    for (size_t number = draft->names.count; name && table_get_name(&draft->names, name) >= 0; number++)
        name = ctx_printf(draft->cx, "%s.mended%zu", like, number);
    return draft_has(draft, name) && draft_ok(draft, table_set_name(&draft->names, name, 1, &draft->cx->err))
               ? name
               : NULL;
}

const char *draft_constant(Draft *draft, const char *like, Tensor *value) {
    const char *name = draft_has(draft, ctx_keep(draft->cx, value)) ? draft_name(draft, like) : NULL;
    const Attr *attr = ctx_copy(draft->cx, &(Attr){"value", ATTR_TENSOR, .tensor = value}, 1, sizeof *attr);
    if (name && !draft->outer)
        draft_ok(draft, vec_push(&draft->initializers, ((Initializer){name, value}), &draft->cx->err));
    else if (name && draft_has(draft, attr)) /* a function has no initializers */
        draft_add(draft, (Node){"", "Constant", "", "", .attrs = attr, .attr_count = 1}, &name, 0, &name, 1);
    return draft->status == OK ? name : NULL;
}

bool draft_replace_constant(Draft *draft, const char *name, Tensor *value) {
    VEC_EACH (own, &draft->initializers) {
        if (strcmp(own->name, name) != 0 || own->sparse || own->tensor->dtype != value->dtype ||
            !shape_equal(&own->tensor->shape, &value->shape))
            continue;
        own->tensor = value;
        return draft_has(draft, ctx_keep(draft->cx, value));
    }
    return false;
}

void draft_add(Draft *draft, Node node, const char *const *inputs, int input_count,
               const char *const *outputs, int output_count) {
    for (int k = 0; k < input_count + output_count; k++)
        draft_has(draft, k < input_count ? inputs[k] : outputs[k - input_count]);
    while (draft->status == OK && input_count && !*inputs[input_count - 1])
        input_count--;
    node.inputs = ctx_copy(draft->cx, (const void *)inputs, (size_t)input_count, sizeof *inputs);
    node.outputs = ctx_copy(draft->cx, (const void *)outputs, (size_t)output_count, sizeof *outputs);
    node.input_count = input_count, node.output_count = output_count, node.number = 0;
    node.name = *node.name ? draft_name(draft, node.name) : "";
    if (draft_has(draft, (const void *)node.inputs) && draft_has(draft, (const void *)node.outputs))
        draft_ok(draft, vec_push(&draft->nodes, node, &draft->cx->err));
}

const char *draft_apply(Draft *draft, const char *op_type, Attr attr, const char *const *inputs, int count) {
    const char *result = draft_name(draft, inputs[0]);
    Node node = {"",
                 op_type,
                 "",
                 "",
                 .attrs = ctx_copy(draft->cx, &attr, 1, sizeof attr),
                 .attr_count = attr.kind != ATTR_ABSENT};
    if (draft_has(draft, node.attrs))
        draft_add(draft, node, inputs, count, &result, 1);
    return draft->status == OK ? result : NULL;
}

void draft_define(Draft *draft, const char *name, const char *other) {
    if (draft_has(draft, other) && draft_ok(draft, vec_push(&draft->aliases, name, &draft->cx->err)))
        draft_ok(draft, vec_push(&draft->aliases, other, &draft->cx->err));
}

Node *draft_node_of(Draft *draft, const Step *step) {
    const Graph *graph = &draft->model->graph;
    uintptr_t offset = (uintptr_t)step->origin - (uintptr_t)graph->nodes;
    return (draft->outer || !*step->path) && offset < (size_t)graph->node_count * sizeof(Node)
               ? &draft->nodes.items[offset / sizeof(Node)]
               : NULL;
}

void draft_set_input(Draft *draft, const Step *step, int position, const char *name) {
    Node *node = draft_node_of(draft, step);
    int count = MAX(node->input_count, position + 1);
    const char **inputs = CTX_NEW(draft->cx, const char *, (size_t)count);
    if (!draft_has(draft, name) || !draft_has(draft, (const void *)inputs))
        return;
    for (int k = 0; k < count; k++)
        inputs[k] = k == position ? name : k < node->input_count ? node->inputs[k] : "";
    while (count && !*inputs[count - 1])
        count--;
    node->inputs = inputs, node->input_count = count;
}

void draft_set_attr(Draft *draft, const Step *step, Attr attr) {
    Step own = {draft_node_of(draft, step)};
    if (draft_ok(draft, step_set_attr(draft->cx, &own, attr)))
        *draft_node_of(draft, step) = *own.node;
}

bool draft_admits(Draft *draft, const Step *step) {
    const char *domain = step->node->domain;
    int opset = opsets_version(&(Opsets){draft->opsets.items, (int)draft->opsets.count}, domain);
    if (step->body_count || !step->def)
        return false;
    if (!opset && *domain)
        return draft_ok(draft, vec_push(&draft->opsets, ((Opset){domain, step->opset}), &draft->cx->err));
    return op_find(op_domain(step->def), step->def->name, opset) == step->def;
}

double model_weight_bytes(const Model *model) {
    double bytes = 0;
    for (int k = 0; k < model->graph.initializer_count; k++)
        bytes += (double)model->graph.initializers[k].tensor->count *
                 dtype_info(model->graph.initializers[k].tensor->dtype)->bits / 8;
    for (const Node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++)
        for (int k = 0; k < node->attr_count; k++)
            bytes += node->attrs[k].kind == ATTR_TENSOR ? (double)tensor_bytes(node->attrs[k].tensor) : 0;
    return bytes;
}
