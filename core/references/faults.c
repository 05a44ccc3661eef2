/* Bracketing faults between references.
 *
 * Each round finds the earliest result that is wrong, puts its reference in its place, and runs the
 * model again. What agrees then had only inherited the fault, and what does not shows the next one. */
#include "references/parts.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "references/trials.h"

enum { MOST_ROUNDS = 8 };

/* Within this distance a result is taken for a damaged form of the reference. */
#define NEAR 0.3

/* An error does not shrink by more than this on its way to a later result. */
#define DILUTION 100

static bool is_settled(const Placement *placement) {
    return placement->standing != STANDING_UNMATCHED;
}

static int slot_step(const Hunt *hunt, int slot) {
    return hunt->plan->slots[slot].producer;
}

/* Whether the step's results say nothing of its inputs' values. */
static bool reads_only_shape(const Step *step) {
    return strcmp(step->node->op_type, "Shape") == 0 || strcmp(step->node->op_type, "Size") == 0;
}

static Status nearest_visit(Hunt *hunt, Stepper *stepper, int slot) {
    References *references = hunt->references;
    const char *name = hunt->plan->slots[slot].name;
    Value *value = stepper_value(stepper, slot);
    TRY(placements_offer(references, slot, name, value, NEAR));
    /* A namesake is the same tensor however far off it is, unless another result agrees. */
    int r = table_get_name(&references->names, name);
    if (r >= 0 && !is_settled(&references->placements[r]) && value->kind == VALUE_TENSOR &&
        metrics_possible(references->items[r].tensor, value))
        hunt->namesakes[r] = slot;
    return OK;
}

/* Finds each unsettled reference's nearest result, with the faults so far mended, and settles those that
 * agree. */
static Status nearest_find(Hunt *hunt) {
    References *references = hunt->references;
    for (int r = 0; r < references->count; r++) {
        hunt->namesakes[r] = -1;
        if (!is_settled(&references->placements[r]))
            references->placements[r] = placement_at(-1);
    }
    TRY(hunt_run(hunt, true, nearest_visit));
    for (int r = 0; r < references->count; r++) {
        Placement *placement = &references->placements[r];
        if (is_settled(placement))
            continue;
        if (placement_agrees(references, r, placement))
            placement->standing = references->brackets.count ? STANDING_INHERITS : STANDING_AGREES;
        else if (hunt->namesakes[r] >= 0 && placement->slot != hunt->namesakes[r])
            *placement = placement_at(hunt->namesakes[r]);
    }
    return OK;
}

/* A result that agrees speaks for all that led to it. A constant or an integer proves too little for that. */
static void vindication_spread(Hunt *hunt) {
    const References *references = hunt->references;
    const Plan *plan = hunt->plan;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        hunt->vindication[slot] = INFINITY;
        hunt->holders[slot] = -1;
    }
    for (int r = 0; r < references->count; r++) {
        const Placement *placement = &references->placements[r];
        if (!is_settled(placement))
            continue;
        /* A module and the one around it give the same tensor; the later one is nearer to what follows. */
        hunt->holders[placement->slot] = r;
        if (references->rounding[r] > 0 && references->sketches[r].lowest < references->sketches[r].highest)
            hunt->vindication[placement->slot] =
                MIN(hunt->vindication[placement->slot],
                    placement->standing == STANDING_DIFFERS ? 0 : placement->likeness.distance);
    }
    for (const Step *step = plan->steps + plan->step_count; step-- > plan->steps;) {
        double best = INFINITY;
        for (int k = 0; k < step->output_count && !reads_only_shape(step); k++)
            best = step->outputs[k] < 0 ? best : MIN(best, hunt->vindication[step->outputs[k]]);
        for (int k = 0; k < step->input_count; k++)
            if (step->inputs[k] >= 0)
                hunt->vindication[step->inputs[k]] = MIN(hunt->vindication[step->inputs[k]], best);
    }
}

/* The reference whose nearest result comes first, leaving out mere look-alikes of results that are right. */
static int earliest_miss(const Hunt *hunt) {
    const Placement *placements = hunt->references->placements;
    int first = -1;
    for (int r = 0; r < hunt->references->count; r++) {
        int slot = placements[r].slot;
        if (is_settled(&placements[r]) || slot < 0)
            continue;
        bool look_alike =
            hunt->holders[slot] >= 0 || DILUTION * hunt->vindication[slot] < placements[r].likeness.distance;
        if (look_alike && hunt->namesakes[r] != slot)
            continue;
        if (first < 0 || slot < placements[first].slot ||
            (slot == placements[first].slot &&
             placements[r].likeness.distance < placements[first].likeness.distance))
            first = r;
    }
    return first;
}

/* Marks what the slot's value depends on. With `stop_at_references`, nothing behind a settled one. */
static bool *ancestors_mark(const Hunt *hunt, int slot, bool stop_at_references) {
    const Plan *plan = hunt->plan;
    bool *marks = ctx_scratch(hunt->references->cx, (size_t)plan->slot_count, sizeof(bool));
    if (!marks)
        return NULL;
    memset(marks, 0, (size_t)plan->slot_count);
    marks[slot] = true;
    for (int at = slot; at >= 0; at--) {
        if (!marks[at] || slot_step(hunt, at) < 0 ||
            (stop_at_references && at != slot && hunt->holders[at] >= 0))
            continue;
        const Step *step = &plan->steps[slot_step(hunt, at)];
        for (int k = 0; k < step->input_count && !reads_only_shape(step); k++)
            if (step->inputs[k] >= 0)
                marks[step->inputs[k]] = true;
    }
    return marks;
}

/* The slot must have one. */
static int first_holder(const References *references, int slot) {
    int r = 0;
    while (!is_settled(&references->placements[r]) || references->placements[r].slot != slot)
        r++;
    return r;
}

/* A fault may start inside the tolerance and cross it later. It then shows as a leap out of the noise. */
static Status onset_find(Hunt *hunt, int *wrong) {
    References *references = hunt->references;
    CTX_SCOPE(references->cx);
    const Placement *miss = &references->placements[*wrong];
    bool *ancestors = ancestors_mark(hunt, miss->slot, false);
    NEED(references->cx, ancestors);
    double noise = 0;
    for (int slot = 0; slot < miss->slot && !references->brackets.count; slot++) {
        int r = hunt->holders[slot];
        if (!ancestors[slot] || r < 0)
            continue;
        double distance = references->placements[r].likeness.distance;
        noise = MAX(noise, MAX(references->rounding[r], references->model_rounding));
        if (distance > DILUTION * noise && 10 * distance > miss->likeness.distance) {
            *wrong = first_holder(references, slot);
            break;
        }
        noise = MAX(noise, distance);
    }
    return OK;
}

/* Constants are shared by many nodes, and so do not tie two brackets together. */
static bool is_fixed(const Hunt *hunt, int slot) {
    const Step *step = &hunt->plan->steps[slot_step(hunt, slot)];
    for (int k = 0; k < step->input_count; k++)
        if (step->inputs[k] >= 0 && !hunt->plan->slots[step->inputs[k]].constant)
            return false;
    return true;
}

static Status bracket_add(Hunt *hunt, int wrong) {
    References *references = hunt->references;
    Ctx *cx = references->cx;
    CTX_SCOPE(cx);
    int last = references->placements[wrong].slot;
    bool *marks = ancestors_mark(hunt, last, true);
    int *steps = CTX_NEW(cx, int, (size_t)last + 1);
    NEED(cx, marks && steps);
    Bracket bracket = {-1, wrong, steps};
    bool known = false;
    for (int slot = 0; slot <= last; slot++) {
        int step = slot_step(hunt, slot);
        if (marks[slot] && step >= 0 && hunt->holders[slot] < 0) {
            known |= hunt->suspected[slot];
            hunt->suspected[slot] |= isinf(hunt->vindication[slot]) && !is_fixed(hunt, slot);
        }
        if (marks[slot] && slot != last && hunt->holders[slot] >= 0)
            bracket.after = hunt->holders[slot];
        else if (marks[slot] && step >= 0 && (!bracket.step_count || steps[bracket.step_count - 1] != step))
            steps[bracket.step_count++] = step;
    }
    references->placements[wrong].standing = STANDING_DIFFERS;
    hunt->mends[last] = wrong;
    /* One fault may reach several references by ways that no reference cuts. */
    return known ? OK : vec_push(&references->brackets, bracket, &cx->err);
}

static bool outputs_held(const Hunt *hunt) {
    for (int k = 0; k < hunt->plan->output_count; k++)
        if (hunt->holders[hunt->plan->outputs[k].slot] < 0)
            return false;
    return true;
}

/* With no result to go by, only the order of the references is left. */
static Status bracket_by_order(Hunt *hunt) {
    References *references = hunt->references;
    int after = references->count - 1;
    while (after >= 0 && !is_settled(&references->placements[after]))
        after--;
    if (outputs_held(hunt) || after == references->count - 1)
        return OK;
    return vec_push(&references->brackets, ((Bracket){after, after + 1}), &references->cx->err);
}

/* The report gives the distances of the model as it is, not as mended. */
static Status measure_visit(Hunt *hunt, Stepper *stepper, int slot) {
    References *references = hunt->references;
    Ctx *cx = references->cx;
    for (int r = 0; hunt->holders[slot] >= 0 && r < references->count; r++) {
        CTX_SCOPE(cx);
        Placement *placement = &references->placements[r];
        Value *value = stepper_value(stepper, slot);
        if (placement->slot != slot || placement->standing < STANDING_DIFFERS)
            continue;
        placement->likeness.distance = INFINITY;
        if (value->kind != VALUE_TENSOR || !metrics_possible(references->items[r].tensor, value))
            continue;
        Tensor *expected =
            layout_apply(cx, &placement->likeness.layout, references->items[r].tensor, &value->shape);
        NEED(cx, expected);
        TRY(likeness_distance(cx, expected, &references->sketches[r], value, INFINITY,
                              &placement->likeness.distance));
        TRY(metrics_measure(cx, expected, value, &placement->metrics));
    }
    return OK;
}

static Status faults_hunt(Hunt *hunt) {
    References *references = hunt->references;
    for (int round = 0; references_count(references, STANDING_UNMATCHED); round++) {
        Status status = nearest_find(hunt);
        vindication_spread(hunt);
        /* A model may choke on a value that it did not make itself. The faults so far stand. */
        if (status == ERR_INVALID && references->brackets.count)
            return OK;
        TRY(status);
        if (!references_count(references, STANDING_UNMATCHED) || round == MOST_ROUNDS)
            return OK;
        int wrong = earliest_miss(hunt);
        TRY(trials_search(hunt, &wrong));
        if (wrong < 0)
            return references->brackets.count ? OK : bracket_by_order(hunt);
        TRY(onset_find(hunt, &wrong));
        TRY(bracket_add(hunt, wrong));
    }
    return OK;
}

Status faults_bracket(References *references, const Plan *plan, Value *const *inputs) {
    Ctx *cx = references->cx;
    size_t slots = (size_t)plan->slot_count;
    Hunt hunt = {references,
                 plan,
                 inputs,
                 .mends = CTX_NEW(cx, int, slots),
                 .holders = CTX_NEW(cx, int, slots),
                 .vindication = CTX_NEW(cx, double, slots),
                 .suspected = CTX_NEW(cx, bool, slots),
                 .namesakes = CTX_NEW(cx, int, (size_t)references->count)};
    NEED(cx, hunt.mends && hunt.holders && hunt.vindication && hunt.suspected && hunt.namesakes);
    memset(hunt.mends, -1, slots * sizeof(int));
    TRY(faults_hunt(&hunt));
    vindication_spread(&hunt);
    references->outputs_placed = outputs_held(&hunt);
    return references->brackets.count ? hunt_run(&hunt, false, measure_visit) : OK;
}
