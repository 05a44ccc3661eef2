#include "eval/order.h"

#include <string.h>

/* Maps each result's name to its node. */
static Status index_results(Ctx *cx, const Graph *graph, Table *table) {
    for (int n = 0; n < graph->node_count; n++)
        for (int k = 0; k < graph->nodes[n].output_count; k++)
            if (graph->nodes[n].outputs[k][0])
                TRY(table_set_name(table, graph->nodes[n].outputs[k], n, &cx->err));
    return OK;
}

static Status node_reads(Ctx *cx, const Node *node, Names *names) {
    for (int k = 0; k < node->input_count; k++)
        TRY(vec_push(names, node->inputs[k], &cx->err));
    return node_outer_names(cx, node, names);
}

static Status graph_outer_names(Ctx *cx, const Graph *graph, Table *seen, Names *names) {
    LOCAL_TABLE(own);
    CLEANUP(vec_free) Names read = {0};
    TRY(index_results(cx, graph, &own));
    for (int k = 0; k < graph->input_count; k++)
        TRY(table_set_name(&own, graph->inputs[k].name, 0, &cx->err));
    for (int k = 0; k < graph->initializer_count; k++)
        TRY(table_set_name(&own, graph->initializers[k].name, 0, &cx->err));
    for (int k = 0; k < graph->node_count; k++)
        TRY(node_reads(cx, &graph->nodes[k], &read));
    for (int k = 0; k < graph->output_count; k++)
        TRY(vec_push(&read, graph->outputs[k].name, &cx->err));
    VEC_EACH (name, &read) {
        if (!**name || table_get_name(&own, *name) >= 0 || table_get_name(seen, *name) >= 0)
            continue;
        TRY(table_set_name(seen, *name, 0, &cx->err));
        TRY(vec_push(names, *name, &cx->err));
    }
    return OK;
}

Status node_outer_names(Ctx *cx, const Node *node, Names *names) {
    LOCAL_TABLE(seen);
    for (int k = 0; k < node->attr_count; k++)
        if (node->attrs[k].kind == ATTR_GRAPH && !node->attrs[k].reference)
            TRY(graph_outer_names(cx, node->attrs[k].graph, &seen, names));
    return OK;
}

typedef enum Visit { VISIT_NOT_YET, VISIT_OPEN, VISIT_DONE } Visit;

/* Pushes the nodes that must come before this one and have not. */
static Status push_producers(Ctx *cx, const Node *node, const Table *producers, const uint8_t *visits,
                             IntVec *stack) {
    CLEANUP(vec_free) Names read = {0};
    TRY(node_reads(cx, node, &read));
    VEC_EACH (name, &read) {
        int producer = table_get_name(producers, *name);
        if (producer >= 0 && visits[producer] == VISIT_OPEN)
            return INVALID(cx, "the graph has a cycle through '%s'", *name);
        if (producer >= 0 && visits[producer] == VISIT_NOT_YET)
            TRY(vec_push(stack, producer, &cx->err));
    }
    return OK;
}

Status graph_order(Ctx *cx, const Graph *graph, IntVec *order, bool *reordered) {
    CTX_SCOPE(cx);
    LOCAL_TABLE(producers);
    CLEANUP(vec_free) IntVec stack = {0};
    uint8_t *visits = ctx_scratch(cx, (size_t)graph->node_count, 1);
    NEED(cx, visits);
    memset(visits, VISIT_NOT_YET, (size_t)graph->node_count);
    TRY(index_results(cx, graph, &producers));
    for (int first = 0; first < graph->node_count; first++) {
        TRY(vec_push(&stack, first, &cx->err));
        while (stack.count) {
            int node = stack.items[stack.count - 1];
            if (visits[node] == VISIT_NOT_YET) {
                visits[node] = VISIT_OPEN;
                TRY(push_producers(cx, &graph->nodes[node], &producers, visits, &stack));
                continue;
            }
            stack.count--;
            if (visits[node] == VISIT_OPEN) {
                *reordered |= (size_t)node != order->count;
                TRY(vec_push(order, node, &cx->err));
            }
            visits[node] = VISIT_DONE;
        }
    }
    return OK;
}
