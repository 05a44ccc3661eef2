/* From a draft to a model: settling names, then keeping what is read, in an order in which it can run. */
#include "fix/draft.h"
#include "graph/roles.h"

typedef struct Finisher {
    Draft *draft;
    Table makers;  /* by name: the node that defines it */
    Table renamed; /* by name: the place of its new name in the draft's aliases */
    Table read, was_read;
    bool *placed; /* by node */
    VEC(Node) nodes;
    VEC(Initializer) initializers;
    VEC(ValueInfo) infos;
} Finisher;

static void finisher_close(Finisher *finisher) {
    table_free(&finisher->makers);
    table_free(&finisher->renamed);
    table_free(&finisher->read);
    table_free(&finisher->was_read);
    vec_free(&finisher->nodes);
    vec_free(&finisher->initializers);
    vec_free(&finisher->infos);
}

typedef VEC(const char *) Names;

/* With all that its subgraphs read, whether from outside or not. */
static Status list_reads(const Node *node, bool own, Names *names, Error *err) {
    for (int k = 0; own && k < node->input_count; k++)
        TRY(vec_push(names, node->inputs[k], err));
    for (const Attr *attr = node->attrs; attr && attr < node->attrs + node->attr_count; attr++) {
        for (int k = 0; attr->kind == ATTR_GRAPH && k < attr->graph->node_count; k++)
            TRY(list_reads(&attr->graph->nodes[k], true, names, err));
        for (int k = 0; attr->kind == ATTR_GRAPH && k < attr->graph->output_count; k++)
            TRY(vec_push(names, attr->graph->outputs[k].name, err));
    }
    return OK;
}

/* The names that the original model reads: all, or only those that no edit can reach. */
static Status note_reads(const Graph *graph, bool all, Table *table, Error *err) {
    CLEANUP(vec_free) Names names = {0};
    for (int k = 0; k < graph->node_count; k++)
        TRY(list_reads(&graph->nodes[k], all, &names, err));
    for (int k = 0; k < graph->output_count; k++)
        TRY(vec_push(&names, graph->outputs[k].name, err));
    VEC_EACH (name, &names)
        TRY(table_set_name(table, *name, 1, err));
    return OK;
}

static Status replace_name(Ctx *cx, const char *const **names, int count, const char *old, const char *new) {
    const char **copy = (const char **)ctx_copy(cx, (const void *)*names, (size_t)count, sizeof *copy);
    NEED(cx, copy && new);
    for (int k = 0; k < count; k++)
        copy[k] = strcmp(copy[k], old) == 0 ? new : copy[k];
    *names = copy;
    return OK;
}

static Status note_maker(Finisher *finisher, size_t index) {
    const Node *node = &finisher->draft->nodes.items[index];
    for (int k = 0; k < node->output_count; k++)
        if (*node->outputs[k])
            TRY(table_set_name(&finisher->makers, node->outputs[k], (int)index, &finisher->draft->cx->err));
    return OK;
}

/* A result of a new node takes the name that it defines. Otherwise readers are pointed at the other value,
 * or, where the name itself is needed, an Identity gives it. */
static Status settle_alias(Finisher *finisher, size_t place, const Table *pinned) {
    Draft *draft = finisher->draft;
    const char *name = draft->aliases.items[place], *other = draft->aliases.items[place + 1];
    int old = table_get_name(&finisher->makers, name), new = table_get_name(&finisher->makers, other);
    if (old >= 0) {
        Node *node = &draft->nodes.items[old];
        TRY(replace_name(draft->cx, &node->outputs, node->output_count, name, draft_name(draft, name)));
    }
    TRY(table_set_name(&finisher->makers, name, -1, &draft->cx->err));
    if (new >= draft->model->graph.node_count && table_get_name(&finisher->renamed, other) < 0) {
        Node *node = &draft->nodes.items[new];
        TRY(replace_name(draft->cx, &node->outputs, node->output_count, other, name));
        TRY(table_set_name(&finisher->renamed, other, (int)place, &draft->cx->err));
        return note_maker(finisher, (size_t) new);
    }
    if (table_get_name(pinned, name) < 0)
        return table_set_name(&finisher->renamed, name, (int)place + 1, &draft->cx->err);
    draft_add(draft, (Node){"", "Identity", "", ""}, &other, 1, &name, 1);
    return draft->status == OK ? note_maker(finisher, draft->nodes.count - 1) : draft->status;
}

static Status settle_names(Finisher *finisher) {
    Draft *draft = finisher->draft;
    LOCAL_TABLE(pinned);
    TRY(note_reads(&draft->model->graph, false, &pinned, &draft->cx->err));
    for (size_t index = 0; index < draft->nodes.count; index++)
        TRY(note_maker(finisher, index));
    for (size_t place = 0; place < draft->aliases.count; place += 2)
        TRY(settle_alias(finisher, place, &pinned));
    VEC_EACH (node, &draft->nodes) {
        for (int k = 0; k < node->input_count; k++) {
            size_t hops = 0;
            for (int place; (place = table_get_name(&finisher->renamed, node->inputs[k])) >= 0 &&
                            hops++ < draft->aliases.count;)
                TRY(replace_name(draft->cx, &node->inputs, node->input_count, node->inputs[k],
                                 draft->aliases.items[place]));
        }
    }
    return OK;
}

/* Whether a node multiplies a dequantised value by one of these initializers. */
static bool is_half_quantised(const Finisher *finisher, const Node *node, const Table *initializers) {
    int maker = op_is_product(node->op_type) && node->input_count > 1
                    ? table_get_name(&finisher->makers, node->inputs[0])
                    : -1;
    return maker >= 0 && strcmp(finisher->draft->nodes.items[maker].op_type, "DequantizeLinear") == 0 &&
           table_get_name(initializers, node->inputs[1]) >= 0;
}

/* As it loads a model, onnxruntime quantises the float weight of a product that stands between
 * DequantizeLinear and QuantizeLinear, with one scale. That would undo the edit. A Sum of one operand in
 * between stops it, where an Identity would be optimised away. */
static Status keep_weights_float(Finisher *finisher) {
    Draft *draft = finisher->draft;
    LOCAL_TABLE(added);
    for (size_t k = (size_t)draft->model->graph.initializer_count; k < draft->initializers.count; k++)
        TRY(table_set_name(&added, draft->initializers.items[k].name, 1, &draft->cx->err));
    for (size_t index = 0; index < draft->nodes.count; index++) {
        if (!is_half_quantised(finisher, &draft->nodes.items[index], &added))
            continue;
        const char *operand = draft->nodes.items[index].inputs[0],
                   *apart = draft_apply(draft, "Sum", NO_ATTR, &operand, 1);
        Node *product = &draft->nodes.items[index];
        TRY(draft->status);
        TRY(note_maker(finisher, draft->nodes.count - 1));
        TRY(replace_name(draft->cx, &product->inputs, product->input_count, operand, apart));
    }
    return OK;
}

/* Places a node after all that it reads. An entry below 0 stands for a node whose operands are placed. */
static Status place(Finisher *finisher, int first, bool keep) {
    Error *err = &finisher->draft->cx->err;
    CLEANUP(vec_free) IntVec stack = {0};
    CLEANUP(vec_free) Names names = {0};
    TRY(vec_push(&stack, first, err));
    while (stack.count) {
        int index = stack.items[--stack.count];
        if (index < 0 && keep)
            TRY(vec_push(&finisher->nodes, finisher->draft->nodes.items[-index - 1], err));
        if (index < 0 || finisher->placed[index])
            continue;
        finisher->placed[index] = true;
        names.count = 0;
        TRY(vec_push(&stack, -index - 1, err));
        TRY(list_reads(&finisher->draft->nodes.items[index], true, &names, err));
        VEC_EACH (name, &names) {
            TRY(table_set_name(&finisher->read, *name, 1, err));
            if (table_get_name(&finisher->makers, *name) >= 0)
                TRY(vec_push(&stack, table_get_name(&finisher->makers, *name), err));
        }
    }
    return OK;
}

/* What the model never read is not ours to drop. */
static bool was_unread(const Finisher *finisher, const Node *node) {
    for (int k = 0; k < node->output_count; k++)
        if (*node->outputs[k] && table_get_name(&finisher->was_read, node->outputs[k]) >= 0)
            return false;
    return true;
}

/* First finds what stays, and then places that in the order that the nodes have, as far as it can. */
static Status place_nodes(Finisher *finisher) {
    Draft *draft = finisher->draft;
    const Graph *graph = &draft->model->graph;
    size_t count = draft->nodes.count;
    bool *stays = finisher->placed = ctx_scratch(draft->cx, 2 * count + 1, sizeof(bool));
    NEED(draft->cx, stays);
    memset(stays, 0, 2 * count * sizeof(bool));
    for (int k = 0; k < graph->output_count; k++) {
        TRY(table_set_name(&finisher->read, graph->outputs[k].name, 1, &draft->cx->err));
        if (table_get_name(&finisher->makers, graph->outputs[k].name) >= 0)
            TRY(place(finisher, table_get_name(&finisher->makers, graph->outputs[k].name), false));
    }
    for (int index = 0; index < graph->node_count; index++)
        if (was_unread(finisher, &graph->nodes[index]))
            TRY(place(finisher, index, false));
    finisher->placed = stays + count;
    for (size_t index = 0; index < count; index++)
        if (stays[index])
            TRY(place(finisher, (int)index, true));
    return OK;
}

static Status keep_declarations(Finisher *finisher) {
    Draft *draft = finisher->draft;
    const Graph *graph = &draft->model->graph;
    Error *err = &draft->cx->err;
    for (int k = 0; k < graph->input_count; k++)
        TRY(table_set_name(&finisher->read, graph->inputs[k].name, 1, err));
    VEC_EACH (initializer, &draft->initializers) {
        bool own = initializer - draft->initializers.items < graph->initializer_count;
        if (table_get_name(&finisher->read, initializer->name) >= 0 || initializer->sparse ||
            (own && table_get_name(&finisher->was_read, initializer->name) < 0))
            TRY(vec_push(&finisher->initializers, *initializer, err));
    }
    for (const ValueInfo *info = graph->value_infos;
         info && info < graph->value_infos + graph->value_info_count; info++)
        if (!draft->reshapes && (table_get_name(&finisher->read, info->name) >= 0 ||
                                 table_get_name(&finisher->was_read, info->name) < 0))
            TRY(vec_push(&finisher->infos, *info, err));
    return OK;
}

Status draft_finish(Draft *draft, const Model **result) {
    enum { FREE_INITIALIZERS = 4 }; /* the IR version from which they need not be inputs too */
    Ctx *cx = draft->cx;
    CTX_SCOPE(cx);
    CLEANUP(finisher_close) Finisher finisher = {draft};
    TRY(draft->status);
    TRY(note_reads(&draft->model->graph, true, &finisher.was_read, &cx->err));
    TRY(settle_names(&finisher));
    TRY(keep_weights_float(&finisher));
    TRY(place_nodes(&finisher));
    TRY(keep_declarations(&finisher));
    Model *model = ctx_copy(cx, draft->model, 1, sizeof *model);
    NEED(cx, *result = model);
    Graph *graph = &model->graph;
    if (draft->initializers.count > (size_t)graph->initializer_count)
        model->ir_version = MAX(model->ir_version, FREE_INITIALIZERS);
    model->file = (Bytes){0};
    model->functions = draft->functions;
    model->opsets = (Opsets){CTX_COPY(cx, &draft->opsets), (int)draft->opsets.count};
    graph->nodes = CTX_COPY(cx, &finisher.nodes), graph->node_count = (int)finisher.nodes.count;
    graph->initializers = CTX_COPY(cx, &finisher.initializers),
    graph->initializer_count = (int)finisher.initializers.count;
    graph->value_infos = CTX_COPY(cx, &finisher.infos), graph->value_info_count = (int)finisher.infos.count;
    NEED(cx, model->opsets.items && graph->nodes && graph->initializers && graph->value_infos);
    return OK;
}
