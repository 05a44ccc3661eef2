/* Binds a model's names to slots and its nodes to the op table, inlining functions on the way. */
#include "eval/builder.h"
#include "eval/control.h"
#include "eval/flex_attention.h"
#include "eval/opaque.h"
#include "eval/order.h"
#include "ops/nchwc.h"

enum { NEWEST_OPSET = 29, DEEPEST_NESTING = 100, MOST_STEPS = 2000000 };

/* Distinct operators, for a message. */
typedef struct OperatorList {
    Table keys;
    Text text;
} OperatorList;

/* What all the graphs of one model share. */
typedef struct Planner {
    Ctx *cx;
    const Model *model;
    unsigned flags;
    OpList ops;
    int *older;     /* for each row, the previous one of the same name and domain, or -1 */
    Table op_table; /* the last such row */
    Table functions;
    OperatorList missing, opaque;
    bool reordered;
    int block; /* of the blocked layout; 0 until a node needs it */
    size_t nodes_planned;
    size_t *function_sizes; /* in nodes once inlined, plus 1; 0 if not yet counted */
} Planner;

/* One graph or function body being bound. */
typedef struct Scope {
    Planner *planner;
    PlanBuilder *builder;
    const Opsets *opsets;
    const Node *caller; /* gives the attributes that a function's body refers to */
    const Function *function;
    const char *path;
    int depth;
    Table slots, declared; /* a name's slot plus 1, or 0 if omitted; its place among value_infos */
} Scope;

static void planner_close(Planner *planner) {
    vec_free(&planner->ops);
    table_free(&planner->op_table);
    table_free(&planner->functions);
    table_free(&planner->missing.keys);
    text_free(&planner->missing.text);
    table_free(&planner->opaque.keys);
    text_free(&planner->opaque.text);
}

static void scope_close(Scope *scope) {
    table_free(&scope->slots);
    table_free(&scope->declared);
}

Status plan_list_ops(OpList *list, Error *err) {
    TRY(op_list_add(list, op_families, err));
    return op_list_add(list, (const OpFamily *const[]){&control_ops, &flex_attention_ops, NULL}, err);
}

static uint64_t operator_key(const char *domain, const char *name, const char *overload) {
    return hash_text(overload, hash_text(name, hash_text(domain, 0)));
}

static Status planner_index(Planner *planner) {
    Ctx *cx = planner->cx;
    TRY(plan_list_ops(&planner->ops, &cx->err));
    NEED(cx, planner->older = CTX_NEW(cx, int, planner->ops.count));
    for (size_t k = 0; k < planner->ops.count; k++) {
        uint64_t key = operator_key(op_domain(planner->ops.items[k]), planner->ops.items[k]->name, "");
        planner->older[k] = table_get(&planner->op_table, key);
        TRY(table_set(&planner->op_table, key, (int)k, &cx->err));
    }
    for (int k = 0; k < planner->model->function_count; k++) {
        const Function *function = &planner->model->functions[k];
        TRY(table_set(&planner->functions, operator_key(function->domain, function->name, function->overload),
                      k, &cx->err));
    }
    return OK;
}

static Status fail_too_deep(Ctx *cx, const Function *function) {
    return FAIL(&cx->err, ERR_LIMIT,
                "functions and subgraphs nest over %d deep; does function '%s' call itself?", DEEPEST_NESTING,
                function ? function->name : "");
}

static Status fail_too_many(Ctx *cx) {
    return FAIL(&cx->err, ERR_LIMIT, "with its functions inlined the model has over %d nodes", MOST_STEPS);
}

static Status graph_measure(Planner *planner, const Graph *graph, int depth, size_t *size);

static Status function_measure(Planner *planner, int index, int depth, size_t *size) {
    const Function *function = &planner->model->functions[index];
    if (depth > DEEPEST_NESTING)
        return fail_too_deep(planner->cx, function);
    if (!planner->function_sizes[index]) {
        size_t own = 1;
        TRY(graph_measure(planner, &function->body, depth, &own));
        planner->function_sizes[index] = own;
    }
    *size += planner->function_sizes[index] - 1;
    return OK;
}

/* Counts the nodes before any is made, since a few functions that call each other twice make billions. */
static Status graph_measure(Planner *planner, const Graph *graph, int depth, size_t *size) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = &graph->nodes[n];
        int function =
            table_get(&planner->functions, operator_key(node->domain, node->op_type, node->overload));
        if (function >= 0)
            TRY(function_measure(planner, function, depth + 1, size));
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == ATTR_GRAPH && !node->attrs[k].reference)
                TRY(graph_measure(planner, node->attrs[k].graph, depth + 1, size));
        if (++*size > MOST_STEPS)
            return fail_too_many(planner->cx);
    }
    return OK;
}

static const OpDef *planner_find_op(const Planner *planner, const Node *node, int opset) {
    const OpDef *best = NULL;
    int row = table_get(&planner->op_table, operator_key(node->domain, node->op_type, ""));
    for (; row >= 0; row = planner->older[row]) {
        const OpDef *def = planner->ops.items[row];
        if (def->since <= opset && (!best || def->since > best->since))
            best = def;
    }
    return best;
}

static Status planner_note(Planner *planner, OperatorList *list, const Node *node, int opset) {
    uint64_t key = operator_key(node->domain, node->op_type, "");
    if (table_get(&list->keys, key) >= 0)
        return OK;
    Text *text = &list->text;
    text_printf(text, "%s%s%s%s", text->length ? ", " : "", node->domain, *node->domain ? "." : "",
                node->op_type);
    if (table_get(&planner->op_table, key) >= 0)
        text_printf(text, " at opset %d", opset);
    return table_set(&list->keys, key, 0, &planner->cx->err);
}

/* For a node that has no row of ours. */
static Status planner_delegate(Planner *planner, Step *step) {
    const Node *node = step->node;
    bool refused = table_get(&planner->missing.keys, operator_key(node->domain, node->op_type, "")) >= 0;
    if (!refused && !(planner->flags & PLAN_ALLOW_UNKNOWN))
        TRY(opaque_row(planner->cx, node, step->opset, &step->def));
    return planner_note(planner, step->def ? &planner->opaque : &planner->missing, node, step->opset);
}

static Status scope_name(Scope *scope, const char *name, int slot) {
    Ctx *cx = scope->planner->cx;
    if (table_get_name(&scope->slots, name) >= 0)
        return INVALID(cx, "the name '%s' is defined twice", name);
    return table_set_name(&scope->slots, name, slot + 1, &cx->err);
}

static Status scope_define(Scope *scope, Slot slot, int *index) {
    slot.path = scope->path;
    TRY(builder_add_slot(scope->builder, slot, index));
    return scope_name(scope, slot.name, *index);
}

static Status scope_find(const Scope *scope, const char *name, int *slot) {
    int found = *name ? table_get_name(&scope->slots, name) : 0;
    *slot = found - 1;
    return found >= 0 ? OK : INVALID(scope->planner->cx, "nothing defines '%s'", name);
}

/* Whether the name is an input of a function that its call leaves out. */
static bool scope_omits(const Scope *scope, const char *name) {
    return table_get_name(&scope->slots, name) == 0;
}

/* The node with the caller's values in place of its references; those without a value are dropped. */
static Status resolve_references(const Scope *scope, const Node *node, const Node **resolved) {
    Ctx *cx = scope->planner->cx;
    bool refers = false;
    for (int k = 0; k < node->attr_count; k++)
        refers |= node->attrs[k].reference != NULL;
    *resolved = node;
    if (!refers)
        return OK;
    if (!scope->caller)
        return INVALID(cx, "node '%s' refers to a caller's attribute outside any function", node->name);
    Node *copy = CTX_NEW(cx, Node, 1);
    Attr *attrs = CTX_NEW(cx, Attr, (size_t)node->attr_count);
    NEED(cx, copy && attrs);
    const Node defaults = {.attrs = scope->function->defaults, .attr_count = scope->function->default_count};
    *copy = *node;
    copy->attrs = attrs;
    copy->attr_count = 0;
    for (const Attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
        const Attr *value = attr->reference ? node_attr(scope->caller, attr->reference) : attr;
        value = value ? value : node_attr(&defaults, attr->reference);
        if (!value || value->reference)
            continue;
        attrs[copy->attr_count] = *value;
        attrs[copy->attr_count++].name = attr->name;
    }
    *resolved = copy;
    return OK;
}

/* Gives a node of the blocked layout the attribute that onnxruntime leaves to the processor. */
static Status state_block(Planner *planner, const Node **node) {
    Ctx *cx = planner->cx;
    if (strcmp((*node)->domain, DOMAIN_NCHWC) != 0 || nchwc_block(*node))
        return OK;
    if (!planner->block)
        TRY(nchwc_block_of_model(planner->model, &planner->block, &cx->err));
    Node *copy = ctx_copy(cx, *node, 1, sizeof(Node));
    Attr *attrs = CTX_NEW(cx, Attr, (size_t)(*node)->attr_count + 1);
    NEED(cx, copy && attrs);
    for (int k = 0; k < copy->attr_count; k++)
        attrs[k] = copy->attrs[k];
    attrs[copy->attr_count++] = (Attr){"block_size", ATTR_INT, .i = planner->block};
    copy->attrs = attrs;
    *node = copy;
    return OK;
}

/* As in onnxruntime, a domain that is not imported means its newest version. */
static int scope_opset(const Scope *scope, const char *domain) {
    int opset = opsets_version(scope->opsets, domain);
    opset = opset ? opset : opsets_version(&scope->planner->model->opsets, domain);
    return opset ? opset : NEWEST_OPSET;
}

static Status bind_nodes(Scope *scope, const Graph *graph);
static Status plan_graph(const Scope *outer, const Graph *graph, const Names *outer_names, Plan **plan);

/* Binds the function's body, and makes the step one that hands on the body's outputs. */
static Status inline_call(const Scope *outer, const Function *function, Step *step) {
    Ctx *cx = outer->planner->cx;
    const Node *call = step->node;
    const Graph *body = &function->body;
    if (call->input_count > body->input_count || call->output_count > body->output_count)
        return INVALID(cx, "it has more inputs or outputs than its function");

    CLEANUP(scope_close)
    Scope scope = {outer->planner,    outer->builder,
                   &function->opsets, call,
                   function,          path_join(cx, outer->path, step_label(step)),
                   outer->depth + 1};
    int *results = CTX_NEW(cx, int, (size_t)call->output_count);
    NEED(cx, scope.path && results);
    for (int k = 0; k < body->input_count; k++)
        TRY(scope_name(&scope, body->inputs[k].name, k < call->input_count ? step->inputs[k] : -1));
    TRY(bind_nodes(&scope, body));
    for (int k = 0; k < call->output_count; k++) {
        TRY(scope_find(&scope, body->outputs[k].name, &results[k]));
        if (results[k] < 0 && *call->outputs[k])
            return INVALID(cx, "its output %d is an input that the call omits", k);
    }
    step->inputs = results;
    step->input_count = call->output_count;
    step->forwards = true;
    return OK;
}

static Status plan_bodies(const Scope *scope, const Names *outer_names, Step *step) {
    const Node *node = step->node;
    const Plan **bodies = NULL;
    for (int k = 0; k < node->attr_count; k++) {
        if (node->attrs[k].kind != ATTR_GRAPH)
            continue;
        if (!bodies)
            NEED(scope->planner->cx,
                 bodies = CTX_NEW(scope->planner->cx, const Plan *, (size_t)node->attr_count));
        Plan *body;
        TRY(plan_graph(scope, node->attrs[k].graph, outer_names, &body));
        bodies[step->body_count++] = body;
    }
    step->bodies = bodies;
    return OK;
}

/* Holds the node to its row with the inputs that it really gets: a call may have omitted some. */
static Status check_bound_node(Ctx *cx, const Step *step) {
    CTX_SCOPE(cx);
    Node bound = *step->node;
    const char **names = ctx_scratch(cx, (size_t)bound.input_count, sizeof(char *));
    NEED(cx, bound.inputs = names);
    for (int k = 0; k < bound.input_count; k++)
        names[k] = step->inputs[k] >= 0 ? step->node->inputs[k] : "";
    return op_check_node(step->def, &bound, &cx->err);
}

/* After this, a step has no more operands than its operator. */
static Status trim_operands(Ctx *cx, Step *step) {
    Node node = *step->node;
    op_trim_counts(step->def, &step->input_count, &step->output_count);
    if (node.input_count == step->input_count && node.output_count == step->output_count)
        return OK;
    node.input_count = step->input_count, node.output_count = step->output_count;
    NEED(cx, step->node = ctx_copy(cx, &node, 1, sizeof node));
    return OK;
}

static Status bind_operator(const Scope *scope, Step *step) {
    Planner *planner = scope->planner;
    Ctx *cx = planner->cx;
    const Node *node = step->node;
    CLEANUP(vec_free) Names outer_names = {0};
    TRY(node_outer_names(cx, node, &outer_names));
    step->input_count = node->input_count + (int)outer_names.count;
    int *inputs = CTX_NEW(cx, int, (size_t)step->input_count);
    NEED(cx, step->inputs = inputs);
    for (int k = 0; k < step->input_count; k++)
        TRY(scope_find(scope,
                       k < node->input_count ? node->inputs[k] : outer_names.items[k - node->input_count],
                       &inputs[k]));

    int function = table_get(&planner->functions, operator_key(node->domain, node->op_type, node->overload));
    if (function >= 0)
        return inline_call(scope, &planner->model->functions[function], step);
    step->def = planner_find_op(planner, node, step->opset);
    Status status = step->def ? check_bound_node(cx, step) : planner_delegate(planner, step);
    if (status == ERR_INVALID && (planner->flags & PLAN_ALLOW_UNKNOWN))
        step->def = NULL;
    else
        TRY(status);
    if (step->def && !outer_names.count)
        TRY(trim_operands(cx, step));
    return plan_bodies(scope, &outer_names, step);
}

static Status bind_node(Scope *scope, const Graph *graph, const Node *node) {
    Ctx *cx = scope->planner->cx;
    if (++scope->planner->nodes_planned > MOST_STEPS) /* graphs passed as attributes escape graph_measure */
        return fail_too_many(cx);
    Step step = {.opset = scope_opset(scope, node->domain),
                 .path = scope->path,
                 .output_count = node->output_count,
                 .origin = node};
    TRY(resolve_references(scope, node, &step.node));
    TRY(state_block(scope->planner, &step.node));
    Status status = bind_operator(scope, &step);
    if (status == ERR_INVALID) {
        LOCAL_TEXT(where);
        step_describe(&step, &where);
        error_prefix(&cx->err, "%s", text_string(&where));
    }
    TRY(status);
    int *outputs = CTX_NEW(cx, int, (size_t)node->output_count);
    NEED(cx, step.outputs = outputs);
    for (int k = 0; k < node->output_count; k++) {
        int info = table_get_name(&scope->declared, node->outputs[k]);
        outputs[k] = -1;
        if (*node->outputs[k])
            TRY(scope_define(scope,
                             (Slot){SLOT_RESULT, node->outputs[k],
                                    .type = info >= 0 ? &graph->value_infos[info].type : NULL},
                             &outputs[k]));
    }
    return vec_push(&scope->builder->steps, step, &cx->err);
}

static Status bind_nodes(Scope *scope, const Graph *graph) {
    Ctx *cx = scope->planner->cx;
    if (scope->depth > DEEPEST_NESTING)
        return fail_too_deep(cx, scope->function);
    CLEANUP(vec_free) IntVec order = {0};
    TRY(graph_order(cx, graph, &order, &scope->planner->reordered));
    for (int k = 0; k < graph->value_info_count; k++)
        TRY(table_set_name(&scope->declared, graph->value_infos[k].name, k, &cx->err));
    VEC_EACH (index, &order)
        TRY(bind_node(scope, graph, &graph->nodes[*index]));
    return OK;
}

static Status bind_sources(Scope *scope, const Graph *graph) {
    int slot, constants = 0;
    for (int k = 0; k < graph->initializer_count; k++) {
        const Initializer *stored = &graph->initializers[k];
        if (stored->overridden)
            continue;
        constants++;
        TRY(scope_define(scope,
                         (Slot){stored->sparse ? SLOT_SPARSE_INITIALIZER : SLOT_INITIALIZER, stored->name,
                                .constant = stored->tensor},
                         &slot));
    }
    for (int k = 0; k < graph->input_count; k++) {
        const ValueInfo *input = &graph->inputs[k];
        int known = table_get_name(&scope->slots, input->name);
        if (known < 0 || known > constants)
            TRY(scope_define(scope, (Slot){SLOT_INPUT, input->name, .type = &input->type}, &slot));
    }
    return OK;
}

/* A name that one branch reads from outside may be defined afresh by the other. */
static Status bind_outer_values(Scope *scope, const Scope *outer, const Graph *graph,
                                const Names *outer_names) {
    Ctx *cx = scope->planner->cx;
    const Node holder = {.attrs = &(Attr){.kind = ATTR_GRAPH, .graph = graph}, .attr_count = 1};
    CLEANUP(vec_free) Names read = {0};
    LOCAL_TABLE(wanted);
    if (outer_names->count)
        TRY(node_outer_names(cx, &holder, &read));
    VEC_EACH (name, &read)
        TRY(table_set_name(&wanted, *name, 0, &cx->err));
    VEC_EACH (name, outer_names) {
        int slot;
        TRY(builder_add_slot(scope->builder, (Slot){SLOT_INPUT, *name, scope->path}, &slot));
        if (table_get_name(&wanted, *name) >= 0)
            TRY(scope_name(scope, *name, scope_omits(outer, *name) ? -1 : slot));
    }
    return OK;
}

static Status plan_graph(const Scope *outer, const Graph *graph, const Names *outer_names, Plan **plan) {
    Ctx *cx = outer->planner->cx;
    LOCAL_BUILDER(builder, cx);
    CLEANUP(scope_close)
    Scope scope = {outer->planner,  &builder, outer->opsets,   outer->caller,
                   outer->function, "",       outer->depth + 1};
    TRY(bind_sources(&scope, graph));
    TRY(bind_outer_values(&scope, outer, graph, outer_names));
    TRY(bind_nodes(&scope, graph));
    for (int k = 0; k < graph->output_count; k++) {
        PlanOutput output = {&graph->outputs[k]};
        if (scope_find(&scope, output.info->name, &output.slot) != OK || output.slot < 0)
            return INVALID(cx, "nothing computes the output '%s'", output.info->name);
        if (!builder.slots.items[output.slot].type)
            builder.slots.items[output.slot].type = &output.info->type;
        TRY(vec_push(&builder.outputs, output, &cx->err));
    }
    return builder_finish(&builder, outer->planner->model, plan);
}

static Status planner_warn(const Planner *planner, Plan *plan) {
    Ctx *cx = planner->cx;
    const char **warnings = CTX_NEW(cx, const char *, 3);
    NEED(cx, plan->warnings = warnings);
    if (planner->reordered)
        warnings[plan->warning_count++] = "its nodes are not in topological order, so they were sorted.";
    if (planner->opaque.keys.count)
        NEED(cx, warnings[plan->warning_count++] = ctx_printf(
                     cx, "onnxruntime ran these operators as opaque nodes, since Lockstep lacks them: %s.",
                     text_string(&planner->opaque.text)));
    if (planner->block && planner->block != nchwc_native_block())
        NEED(cx, warnings[plan->warning_count++] = ctx_printf(
                     cx,
                     "its weights show a blocked layout of %d channels, and it was run so. On this "
                     "processor onnxruntime uses blocks of %d, and cannot run it correctly.",
                     planner->block, nchwc_native_block()));
    return OK;
}

Status plan_build(Ctx *cx, const Model *model, unsigned flags, const Plan **result) {
    CLEANUP(planner_close) Planner planner = {cx, model, flags};
    bool must_run = !(flags & PLAN_ALLOW_UNKNOWN);
    int opset = opsets_version(&model->opsets, "");
    if (must_run && opset > NEWEST_OPSET)
        return UNSUPPORTED(cx, "it uses opset %d, and the newest supported is %d", opset, NEWEST_OPSET);
    Plan *plan;
    TRY(planner_index(&planner));
    NEED(cx, planner.function_sizes = CTX_NEW(cx, size_t, (size_t)model->function_count));
    TRY(graph_measure(&planner, &model->graph, 0, &(size_t){0}));
    TRY(plan_graph(&(Scope){&planner, .opsets = &model->opsets}, &model->graph, &(Names){0}, &plan));
    if (must_run && planner.missing.keys.count)
        return UNSUPPORTED(cx, "it needs %s that %s not supported: %s",
                           planner.missing.keys.count == 1 ? "an operator" : "operators",
                           planner.missing.keys.count == 1 ? "is" : "are",
                           text_string(&planner.missing.text));
    *result = plan;
    return planner_warn(&planner, plan);
}
