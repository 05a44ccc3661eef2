#include "fix/nested.h"

typedef struct Nesting {
    Draft *outer;
    const Node *origin;
    NestedEdit *edit;
    void *owner;
    Opsets opsets;
} Nesting;

static const Graph *edit_own(const Nesting *nesting, const Graph *graph) {
    Draft *outer = nesting->outer;
    Model model = {.opsets = nesting->opsets, .graph = *graph};
    const Model *edited;
    LOCAL_DRAFT(inner);
    if (!draft_ok(outer, draft_open(&inner, outer->cx, &model)))
        return NULL;
    inner.outer = outer;
    bool done = nesting->edit(nesting->owner, &inner) && inner.opsets.count == (size_t)model.opsets.count;
    return done && draft_ok(outer, draft_finish(&inner, &edited)) ? &edited->graph : NULL;
}

static bool edit_bodies(const Nesting *nesting, Node *node);

/* The graph with the edit; NULL if it does not hold the node, or nothing was edited. */
static const Graph *edit_within(const Nesting *nesting, const Graph *graph) {
    Ctx *cx = nesting->outer->cx;
    for (int k = 0; k < graph->node_count; k++) {
        Node node = graph->nodes[k];
        if (&graph->nodes[k] == nesting->origin)
            return edit_own(nesting, graph);
        if (!edit_bodies(nesting, &node))
            continue;
        Graph *copy = ctx_copy(cx, graph, 1, sizeof *copy);
        Node *nodes = ctx_copy(cx, graph->nodes, (size_t)graph->node_count, sizeof *nodes);
        if (!draft_ok(nesting->outer, copy && nodes ? OK : ERR_MEMORY))
            return NULL;
        nodes[k] = node, copy->nodes = nodes;
        return copy;
    }
    return NULL;
}

static bool edit_bodies(const Nesting *nesting, Node *node) {
    for (int k = 0; k < node->attr_count; k++) {
        const Attr *attr = &node->attrs[k];
        const Graph *body =
            attr->kind == ATTR_GRAPH && !attr->reference ? edit_within(nesting, attr->graph) : NULL;
        Attr *attrs =
            body ? ctx_copy(nesting->outer->cx, node->attrs, (size_t)node->attr_count, sizeof *attrs) : NULL;
        if (!body || !draft_ok(nesting->outer, attrs ? OK : ERR_MEMORY))
            continue;
        attrs[k].graph = body, node->attrs = attrs;
        return true;
    }
    return false;
}

bool draft_edit_nested(Draft *draft, const Node *origin, NestedEdit *edit, void *owner) {
    Nesting nesting = {draft, origin, edit, owner, draft->model->opsets};
    VEC_EACH (node, &draft->nodes)
        if (edit_bodies(&nesting, node))
            return true;
    for (Function *function = draft->functions; function < draft->functions + draft->model->function_count;
         function++) {
        nesting.opsets = function->opsets;
        const Graph *body = edit_within(&nesting, &function->body);
        if (body)
            return function->body = *body, true;
    }
    return false;
}
