/* Says in words how paired vertices differ. */
#include <math.h>
#include <stdio.h>

#include "eval/control.h"
#include "structure/structure.h"

/* A difference being written. It may have several clauses, and takes its cause from the first. */
typedef struct Account {
    const Matching *matching;
    Text text;
    Cause cause;
    bool substantial;
} Account;

static void account_close(Account *account) {
    text_free(&account->text);
}

static Text *clause_start(Account *account, Cause cause, bool consequent) {
    text_add(&account->text, account->cause ? "; " : "");
    account->cause = account->cause ? account->cause : cause;
    account->substantial |= !consequent;
    return &account->text;
}

static Status account_finish(const Account *account, Difference *difference) {
    Ctx *cx = account->matching->cx;
    *difference = (Difference){account->cause, .consequent = !account->substantial};
    TRY(text_status(&account->text, &cx->err));
    if (account->cause)
        NEED(cx, difference->words = ctx_string(cx, account->text.bytes, account->text.length));
    return OK;
}

void vertex_describe(const Structure *structure, const Vertex *vertex, Text *text) {
    const Slot *slot = vertex->step ? NULL : &structure->plan->slots[vertex->slot];
    if (slot)
        text_printf(text, "%s '%s'", slot->constant ? "initializer" : "input", slot->name);
    else
        step_describe(vertex->step, text);
}

static void source_describe(const Structure *structure, Source source, Text *text) {
    const Vertex *vertex = source.vertex >= 0 ? &structure->vertices[source.vertex] : NULL;
    if (!vertex)
        text_add(text, "nothing");
    else if (vertex->step)
        text_printf(text, "'%s' from %s", vertex->step->node->outputs[source.output],
                    vertex->step->node->op_type);
    else
        vertex_describe(structure, vertex, text);
}

static void elements_differ(const Tensor *a, const Tensor *b, Text *text) {
    size_t size = dtype_size(a->dtype), differing = 0;
    double largest = 0;
    for (size_t k = 0; k < a->count; k++) {
        if (memcmp((const char *)a->data + k * size, (const char *)b->data + k * size, size) == 0)
            continue;
        differing++;
        largest = fmax(largest, fabs(tensor_get(a, k) - tensor_get(b, k)));
    }
    text_printf(text, "differs from the baseline's in %zu of %zu elements, by up to %.6g", differing,
                a->count, largest);
}

static void tensors_differ(const Tensor *a, const Tensor *b, Text *text) {
    enum { MOST_LISTED = 8 };
    bool alike = a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
    if (alike && a->count > MOST_LISTED && dtype_in(a->dtype, TYPES_REAL)) {
        elements_differ(a, b, text);
    } else if (alike && (a->count > MOST_LISTED || dtype_in(a->dtype, TYPES_COMPLEX))) {
        text_add(text, "has other elements than the baseline's");
    } else {
        text_add(text, "is ");
        tensor_describe(b, text);
        text_add(text, ", the baseline ");
        tensor_describe(a, text);
    }
}

/* The names of dimensions are names like any other. */
static bool types_agree(const Type *a, const Type *b) {
    if (!a || !b)
        return true;
    if (a->kind != b->kind || a->optional != b->optional || a->dtype != b->dtype ||
        a->shape.rank != b->shape.rank)
        return false;
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (a->shape.dims[axis] != b->shape.dims[axis] &&
            (dim_known(a->shape.dims[axis]) || dim_known(b->shape.dims[axis])))
            return false;
    return types_agree(a->element, b->element);
}

static void slots_differ(Account *account, const Slot *a, const Slot *b) {
    if (a->constant && !constants_agree(a->constant, b->constant))
        tensors_differ(a->constant, b->constant, clause_start(account, CAUSE_WEIGHT, false));
    if (!a->constant && !types_agree(a->type, b->type)) {
        Text *text = clause_start(account, CAUSE_WIRING, false);
        text_add(text, "is declared as ");
        type_describe(account->matching->cx, b->type, text);
        text_add(text, ", the baseline's as ");
        type_describe(account->matching->cx, a->type, text);
    }
}

static void attr_differ(Account *account, const Step *a, const Step *b, const char *name, bool constant) {
    const Attr *theirs = op_effective_attr(a->def, a->node, name),
               *ours = op_effective_attr(b->def, b->node, name);
    AttrKind kind = theirs && ours && theirs->kind == ours->kind ? ours->kind : ATTR_ABSENT;
    if (kind == ATTR_TENSOR && constants_agree(theirs->tensor, ours->tensor))
        return;
    Text *text = clause_start(account, constant ? CAUSE_WEIGHT : CAUSE_ATTRIBUTE, false);
    if (kind == ATTR_TENSOR) {
        if (!constant)
            text_printf(text, "has a tensor '%s' that ", name);
        tensors_differ(theirs->tensor, ours->tensor, text);
        return;
    }
    text_printf(text, "has %s ", name);
    attr_describe(ours, text);
    text_add(text, ", the baseline ");
    attr_describe(theirs, text);
}

static Source input_at(const Vertex *vertex, int index) {
    return index < vertex->input_count ? vertex->inputs[index] : (Source){-1};
}

static bool source_lacks_partner(const Structure *structure, Source source) {
    return source.vertex >= 0 && structure->vertices[source.vertex].partner < 0;
}

static void wiring_describe(Account *account, Source a, Source b, const char *verb) {
    const Matching *matching = account->matching;
    bool consequent =
        source_lacks_partner(&matching->baseline, a) || source_lacks_partner(&matching->candidate, b);
    Text *text = clause_start(account, CAUSE_WIRING, consequent);
    text_printf(text, "%s ", verb);
    source_describe(&matching->candidate, b, text);
    text_add(text, ", the baseline ");
    source_describe(&matching->baseline, a, text);
}

static void wiring_differ(Account *account, const Vertex *a, const Vertex *b) {
    enum { MOST_NAMED = 4 };
    const Matching *matching = account->matching;
    if (a->traits[TRAIT_UPSTREAM] == b->traits[TRAIT_UPSTREAM])
        return;
    int swap = (step_flags(b->step) & OP_COMMUTES) && a->input_count == 2 && b->input_count == 2 &&
               !sources_correspond(matching, a->inputs[0], b->inputs[0]) &&
               !sources_correspond(matching, a->inputs[1], b->inputs[1]) &&
               (sources_correspond(matching, a->inputs[1], b->inputs[0]) ||
                sources_correspond(matching, a->inputs[0], b->inputs[1]));
    for (int k = 0, named = 0; k < MAX(a->input_count, b->input_count) && named < MOST_NAMED; k++) {
        if (sources_correspond(matching, input_at(a, k ^ swap), input_at(b, k)))
            continue;
        char verb[40];
        (void)snprintf(verb, sizeof verb, "takes as input %d", k);
        wiring_describe(account, input_at(a, k ^ swap), input_at(b, k), verb);
        named++;
    }
}

static int outputs_given(const Step *step) {
    int count = step->output_count;
    while (count && step->outputs[count - 1] < 0)
        count--;
    return count;
}

static Status steps_differ(Account *account, const Vertex *theirs, const Vertex *ours) {
    const Step *a = theirs->step, *b = ours->step;
    if (theirs->traits[TRAIT_KIND] != ours->traits[TRAIT_KIND]) {
        text_printf(clause_start(account, CAUSE_OPERATOR, false), "stands where the baseline has %s%s%s",
                    a->node->domain, *a->node->domain ? "." : "", a->node->op_type);
        return OK;
    }
    if (a->opset != b->opset && (a->def != b->def || !a->def))
        text_printf(clause_start(account, CAUSE_OPSET, false), "is as in opset %d, the baseline's as in %d",
                    b->opset, a->opset);
    bool constant = !*b->node->domain && strcmp(b->node->op_type, "Constant") == 0;
    int cursor = 0;
    for (const char *name; (name = op_next_differing_attr(a->def, a->node, b->def, b->node, &cursor));)
        attr_differ(account, a, b, name, constant);
    if (outputs_given(a) != outputs_given(b))
        text_printf(clause_start(account, CAUSE_WIRING, false), "has %d results, the baseline %d",
                    outputs_given(b), outputs_given(a));
    wiring_differ(account, theirs, ours);
    for (int k = 0; k < b->body_count; k++) {
        Difference inner;
        TRY(body_differ(account->matching, ours, step_body_name(b, k), &inner));
        if (inner.cause)
            text_printf(clause_start(account, inner.cause, false), "differs in its %s: %s",
                        step_body_name(b, k), inner.words);
    }
    return OK;
}

Status vertex_differ(const Matching *matching, const Vertex *candidate, Difference *difference) {
    CLEANUP(account_close) Account account = {matching};
    const Vertex *baseline = &matching->baseline.vertices[candidate->partner];
    if (candidate->step)
        TRY(steps_differ(&account, baseline, candidate));
    else
        slots_differ(&account, &matching->baseline.plan->slots[baseline->slot],
                     &matching->candidate.plan->slots[candidate->slot]);
    return account_finish(&account, difference);
}

Status output_differ(const Matching *matching, int index, Difference *difference) {
    CLEANUP(account_close) Account account = {matching};
    const Structure *baseline = &matching->baseline, *candidate = &matching->candidate;
    Source a = baseline->sources[baseline->plan->outputs[index].slot];
    Source b = candidate->sources[candidate->plan->outputs[matching->output_pairs[index]].slot];
    if (!sources_correspond(matching, a, b))
        wiring_describe(&account, a, b, "gives");
    return account_finish(&account, difference);
}

/* Inputs are left out: a subgraph's are the node's business, and show in what reads them. */
static bool vertex_counts(const Structure *structure, const Vertex *vertex) {
    return vertex->step || structure->plan->slots[vertex->slot].constant;
}

static void lone_vertex_find(Account *account, const Structure *side, const char *role) {
    for (int k = side->count - 1; k >= 0 && !account->cause; k--) { /* backwards: a node before its weights */
        const Vertex *vertex = &side->vertices[k];
        if (vertex->partner >= 0 || !vertex_counts(side, vertex))
            continue;
        Text *text = clause_start(account, vertex->step ? CAUSE_OPERATOR : CAUSE_WEIGHT, false);
        vertex_describe(side, vertex, text);
        text_printf(text, " is only in the %s", role);
    }
}

/* Prefers a vertex that has changed to one without a partner, and that to the rewiring that it brings. */
static Status changed_vertex_find(Account *account) {
    const Structure *side = &account->matching->candidate;
    const Vertex *changed = NULL;
    Difference best = {.consequent = true};
    for (int k = 0; k < side->count && best.consequent; k++) {
        Difference found = {0};
        if (side->vertices[k].partner >= 0 && vertex_counts(side, &side->vertices[k]))
            TRY(vertex_differ(account->matching, &side->vertices[k], &found));
        if (found.cause && (!changed || !found.consequent))
            best = found, changed = &side->vertices[k];
    }
    if (best.consequent) {
        lone_vertex_find(account, side, "candidate");
        lone_vertex_find(account, &account->matching->baseline, "baseline");
    }
    if (changed && !account->cause) {
        vertex_describe(side, changed, clause_start(account, best.cause, false));
        text_printf(&account->text, " %s", best.words);
    }
    return OK;
}

static Status changed_output_find(Account *account) {
    int theirs = account->matching->baseline.plan->output_count,
        ours = account->matching->candidate.plan->output_count;
    if (!account->cause && theirs != ours)
        text_printf(clause_start(account, CAUSE_WIRING, false), "it has %d outputs, the baseline's %d", ours,
                    theirs);
    for (int k = 0; k < theirs && !account->cause; k++) {
        Difference found;
        TRY(output_differ(account->matching, k, &found));
        if (found.cause)
            text_printf(clause_start(account, found.cause, false), "output %d %s", k, found.words);
    }
    return OK;
}

static Status pairing_differ(const Matching *matching, Difference *difference) {
    CLEANUP(account_close) Account account = {matching};
    TRY(changed_vertex_find(&account));
    TRY(changed_output_find(&account));
    return account_finish(&account, difference);
}

Status body_differ(const Matching *outer, const Vertex *candidate, const char *attribute,
                   Difference *difference) {
    CTX_SCOPE(outer->cx);
    Matching inner;
    bool found;
    *difference = (Difference){0};
    TRY(matching_enter(outer, candidate, attribute, &inner, &found));
    return found ? pairing_differ(&inner, difference) : OK; /* else the attribute itself differs */
}

/* Only if every one has a namesake: otherwise the names say nothing, and the positions stay. */
static Status outers_pair_by_name(Ctx *cx, const Plan *a, int a_count, const Plan *b, int b_count,
                                  int *pairs) {
    LOCAL_TABLE(names);
    for (int k = a->input_count - a_count; k < a->input_count; k++)
        TRY(table_set_name(&names, a->slots[a->inputs[k]].name, k, &cx->err));
    for (int k = b->input_count - b_count; k < b->input_count; k++)
        if (table_get_name(&names, b->slots[b->inputs[k]].name) < 0)
            return OK;
    for (int k = b->input_count - b_count; k < b->input_count; k++)
        pairs[k] = table_get_name(&names, b->slots[b->inputs[k]].name);
    return OK;
}

Status step_body_differ(Ctx *cx, const Step *baseline, const Step *candidate, const char *attribute,
                        Difference *difference) {
    CTX_SCOPE(cx);
    const Plan *a = step_body(baseline, attribute), *b = step_body(candidate, attribute);
    *difference = (Difference){0};
    if (!a || !b)
        return OK;
    Matching matching;
    int *input_pairs = pairs_by_position(cx, b->input_count, a->input_count);
    int *output_pairs = pairs_by_position(cx, a->output_count, b->output_count);
    NEED(cx, input_pairs && output_pairs);
    if (a->input_count - step_outer_count(baseline) == b->input_count - step_outer_count(candidate))
        TRY(outers_pair_by_name(cx, a, step_outer_count(baseline), b, step_outer_count(candidate),
                                input_pairs));
    TRY(matching_build(cx, a, b, input_pairs, output_pairs, &matching));
    return pairing_differ(&matching, difference);
}
