/* The rows of `--mode nodes`. Each model is listed by itself, and then the two lists are merged. */
#include "compare/align.h"
#include "compare/declared.h"
#include "runs/nodes.h"

/* One model's sides: initializers, inputs, each node with its results, outputs. */
typedef struct Listing {
    const Structure *structure;
    const Side **sides;
    int *mates; /* for each side, its place in the other listing or -1 */
    int count;
    int *of_slot, *of_step, first_output; /* places in `sides` */
} Listing;

static Status listing_add(Ctx *cx, Listing *listing, const Side *side, int *place) {
    NEED(cx, side);
    *place = listing->count++;
    listing->sides[*place] = side;
    listing->mates[*place] = -1;
    return OK;
}

static Status source_list(Ctx *cx, Listing *listing, int slot, const Value *inferred) {
    const Plan *plan = listing->structure->plan;
    Value *constant = plan->slots[slot].constant;
    Side *side =
        constant ? side_of_value(cx, plan, slot, constant) : side_of_slot(cx, plan, slot, inferred, NULL);
    if (side && plan->slots[slot].producer < 0)
        side->op_type = constant ? "INIT" : "INPUT";
    return listing_add(cx, listing, side, &listing->of_slot[slot]);
}

static Status step_list(Ctx *cx, Listing *listing, int index, Value *const *inferred) {
    const Plan *plan = listing->structure->plan;
    const Step *step = &plan->steps[index];
    Side *node = CTX_NEW(cx, Side, 1);
    if (node)
        *node = (Side){.kind = ROW_NODE,
                       .name = step_label(step),
                       .path = step->path,
                       .op_type = step->node->op_type,
                       .step = step,
                       .slot = -1,
                       .shape.rank = RANK_UNKNOWN,
                       .summary = "????"};
    TRY(listing_add(cx, listing, node, &listing->of_step[index]));
    for (int k = 0; k < step->output_count; k++) {
        int slot = step->outputs[k];
        if (slot >= 0)
            TRY(listing_add(cx, listing, side_of_slot(cx, plan, slot, inferred[slot], NULL),
                            &listing->of_slot[slot]));
    }
    return OK;
}

static Status listing_make(Ctx *cx, const Structure *structure, Listing *listing) {
    const Plan *plan = structure->plan;
    size_t most = (size_t)plan->slot_count + (size_t)plan->step_count + (size_t)plan->output_count;
    Value **inferred;
    TRY(plan_infer(cx, plan, &inferred));
    *listing = (Listing){structure, CTX_NEW(cx, const Side *, most), CTX_NEW(cx, int, most),
                         .of_slot = CTX_NEW(cx, int, (size_t)plan->slot_count),
                         .of_step = CTX_NEW(cx, int, (size_t)plan->step_count)};
    NEED(cx, listing->sides && listing->mates && listing->of_slot && listing->of_step);
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].kind != SLOT_RESULT)
            TRY(source_list(cx, listing, slot, inferred[slot]));
    for (int k = 0; k < plan->step_count; k++)
        TRY(step_list(cx, listing, k, inferred));
    listing->first_output = listing->count;
    for (int k = 0, place; k < plan->output_count; k++) {
        const Side *result = listing->sides[listing->of_slot[plan->outputs[k].slot]];
        Side *output = side_of_output(cx, plan, k, result);
        NEED(cx, output);
        output->op_type = "OUTPUT";
        TRY(listing_add(cx, listing, output, &place));
    }
    return OK;
}

static void sides_mate(Listing *theirs, Listing *ours, int a, int b) {
    if (theirs->mates[a] < 0 && ours->mates[b] < 0)
        theirs->mates[a] = b, ours->mates[b] = a;
}

static void steps_mate(Listing *theirs, Listing *ours, const Step *a, const Step *b) {
    sides_mate(theirs, ours, theirs->of_step[a - theirs->structure->plan->steps],
               ours->of_step[b - ours->structure->plan->steps]);
    for (int k = 0; k < MIN(a->output_count, b->output_count); k++)
        if (a->outputs[k] >= 0 && b->outputs[k] >= 0)
            sides_mate(theirs, ours, theirs->of_slot[a->outputs[k]], ours->of_slot[b->outputs[k]]);
}

/* A call to a function is not a vertex. It pairs with a call that hands on the mate of its first result. */
static void call_mate(Listing *theirs, Listing *ours, const Step *call) {
    int mate = call->input_count && call->inputs[0] >= 0 ? ours->mates[ours->of_slot[call->inputs[0]]] : -1;
    const Plan *plan = theirs->structure->plan;
    const Slot *slot = mate >= 0 ? &plan->slots[theirs->sides[mate]->slot] : NULL;
    for (int k = 0; slot && k < slot->reader_count; k++)
        if (plan->steps[slot->readers[k]].forwards && theirs->mates[theirs->of_step[slot->readers[k]]] < 0) {
            steps_mate(theirs, ours, &plan->steps[slot->readers[k]], call);
            return;
        }
}

static void listings_mate(const Matching *matching, Listing *theirs, Listing *ours) {
    const Plan *plan = matching->candidate.plan;
    for (int k = 0; k < matching->candidate.count; k++) {
        const Vertex *b = &matching->candidate.vertices[k];
        const Vertex *a = b->partner >= 0 ? &matching->baseline.vertices[b->partner] : NULL;
        if (a && b->step)
            steps_mate(theirs, ours, a->step, b->step);
        else if (a)
            sides_mate(theirs, ours, theirs->of_slot[a->slot], ours->of_slot[b->slot]);
    }
    for (int k = 0; k < plan->step_count; k++)
        if (plan->steps[k].forwards)
            call_mate(theirs, ours, &plan->steps[k]);
    for (int k = 0; k < matching->baseline.plan->output_count; k++)
        if (matching->output_pairs[k] >= 0)
            sides_mate(theirs, ours, theirs->first_output + k,
                       ours->first_output + matching->output_pairs[k]);
}

/* The vertex that a row stands for: -1 for results, outputs and calls. */
static int side_vertex(const Structure *structure, const Side *side) {
    if (!side || side->kind == ROW_RESULT || side->kind == ROW_OUTPUT)
        return -1;
    return side->kind == ROW_NODE ? structure->step_vertices[side->step - structure->plan->steps]
                                  : structure->sources[side->slot].vertex;
}

static bool sides_contradict(const Side *a, const Side *b) {
    if (a->dtype && b->dtype && (a->dtype != b->dtype || a->value_kind != b->value_kind))
        return true;
    return !shapes_may_agree(&a->shape, &b->shape);
}

static const Finding *row_finding(const NodeFindings *findings, const Row *row) {
    const Matching *matching = &findings->matching;
    int a = side_vertex(&matching->baseline, row->baseline),
        b = side_vertex(&matching->candidate, row->candidate);
    if (b >= 0)
        return &findings->candidate[b];
    return a >= 0 ? &findings->baseline[a] : NULL;
}

static void row_explain(Row *row, const Finding *finding) {
    const Side *side = row->candidate ? row->candidate : row->baseline;
    if (finding)
        row->note = finding->difference.words, row->culprit = finding->culprit;
    else if (side->kind == ROW_NODE && row->mark != '=' && side->step->forwards)
        row->note = "calls a function, whose body is compared in its place";
}

/* Either place may be -1. */
static Status row_add(Run *run, const NodeFindings *findings, const Listing *theirs, const Listing *ours,
                      int a, int b) {
    Row row = {.baseline = a >= 0 ? theirs->sides[a] : NULL, .candidate = b >= 0 ? ours->sides[b] : NULL};
    row.mark = (char)(a < 0 ? '+' : b < 0 ? '-' : '=');
    row_explain(&row, a >= theirs->first_output ? &findings->outputs[a - theirs->first_output]
                                                : row_finding(findings, &row));
    if (row.mark == '=' && (row.note || sides_contradict(row.baseline, row.candidate)))
        row.mark = '~';
    return vec_push(&run->report.rows, row, &run->cx->err);
}

/* Initializers, inputs, nodes and outputs come in that order. */
static RowKind side_section(const Side *side) {
    if (side->kind == ROW_SPARSE_INITIALIZER)
        return ROW_INITIALIZER;
    return side->kind == ROW_RESULT ? ROW_NODE : side->kind;
}

/* In the candidate's order. What only the baseline has comes before the mate of the next that both have. */
static Status rows_merge(Run *run, const NodeFindings *findings, const Listing *theirs, const Listing *ours) {
    int a = 0;
    for (int b = 0; b <= ours->count; b++) {
        int mate = b < ours->count ? ours->mates[b] : theirs->count;
        for (;
             a < theirs->count && (a < mate || side_section(theirs->sides[a]) < side_section(ours->sides[b]));
             a++)
            if (theirs->mates[a] < 0)
                TRY(row_add(run, findings, theirs, ours, a, -1));
        if (b < ours->count)
            TRY(row_add(run, findings, theirs, ours, mate, b));
    }
    return OK;
}

/* The marks are the alignment's own. The notes still come from the graphs, so they hold of the candidate's
 * side. */
static Status rows_align(Run *run, const NodeFindings *findings, const Listing *theirs, const Listing *ours) {
    TRY(align_sequences(run->cx, theirs->sides, (size_t)theirs->count, ours->sides, (size_t)ours->count,
                        &run->report.rows));
    VEC_EACH (row, &run->report.rows)
        row_explain(row, row_finding(findings, row));
    return OK;
}

Status nodes_add_rows(Run *run, const NodeFindings *findings) {
    Listing theirs, ours;
    TRY(listing_make(run->cx, &findings->matching.baseline, &theirs));
    TRY(listing_make(run->cx, &findings->matching.candidate, &ours));
    if (run->options->align == ALIGN_SEQUENCE)
        return rows_align(run, findings, &theirs, &ours);
    listings_mate(&findings->matching, &theirs, &ours);
    return rows_merge(run, findings, &theirs, &ours);
}
