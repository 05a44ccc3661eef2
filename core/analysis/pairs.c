/* From links between the twins to pairs of the models' own slots. Many results may be linked to one value, so
 * each pair is chosen by use, then by name, then by operator. */
#include "analysis/parts.h"

typedef struct Pairer {
    Analysis *analysis;
    const Alignment *al;
    const Twin *ours, *theirs;
    Pairs *pairs;
} Pairer;

static bool join(Pairer *pairer, int slot, int base) {
    int **partner = pairer->pairs->partner;
    if (slot < 0 || base < 0 || partner[CANDIDATE][slot] >= 0 || partner[BASELINE][base] >= 0 ||
        (pairer->ours->model->slots[slot].kind == SLOT_INPUT) !=
            (pairer->theirs->model->slots[base].kind == SLOT_INPUT))
        return false;
    partner[CANDIDATE][slot] = base, partner[BASELINE][base] = slot;
    return true;
}

static bool have_one_value(const Pairer *pairer, int slot, int base) {
    const Link *link = analysis_link(pairer->analysis, slot);
    int theirs = base >= 0 ? pairer->theirs->slot_of[base] : -1;
    return link && link->bond && theirs >= 0 &&
           align_first(pairer->al, link->to.base) == align_first(pairer->al, theirs);
}

static void join_ends(Pairer *pairer) {
    const Comparison *comparison = pairer->analysis->execution->comparison;
    const Plan *model = pairer->ours->model, *base_model = pairer->theirs->model;
    for (int k = 0; k < model->input_count; k++)
        if (comparison->input_pairs[k] >= 0)
            join(pairer, model->inputs[k], base_model->inputs[comparison->input_pairs[k]]);
    for (int k = 0; k < base_model->output_count; k++)
        if (comparison->output_pairs[k] >= 0)
            join(pairer, model->outputs[comparison->output_pairs[k]].slot, base_model->outputs[k].slot);
}

static Status join_namesakes(Pairer *pairer) {
    const Plan *model = pairer->ours->model, *base_model = pairer->theirs->model;
    LOCAL_TABLE(names);
    for (int base = 0; base < base_model->slot_count; base++)
        TRY(table_set(&names, slot_key(&base_model->slots[base]), base, &pairer->analysis->cx->err));
    for (int slot = 0; slot < model->slot_count; slot++) {
        int base = table_get(&names, slot_key(&model->slots[slot]));
        if (have_one_value(pairer, slot, base))
            join(pairer, slot, base);
    }
    return OK;
}

/* The results that compute a value come before those that hand it on, and real values before codes. */
static void join_linked(Pairer *pairer, int round) {
    for (int slot = 0; slot < pairer->ours->model->slot_count; slot++) {
        int own = pairer->ours->slot_of[slot];
        const Link *link = analysis_link(pairer->analysis, slot);
        bool coded = pairer->ours->encodings[slot].scale >= 0;
        if (!link || !link->bond || round != (coded ? 2 : pairer->al->ours->root[own] != own))
            continue;
        int peer = pairer->al->twins->pairing.peer[pairer->al->ours->root[own]];
        if (peer < 0 || !have_one_value(pairer, slot, pairer->theirs->named[peer]) ||
            !join(pairer, slot, pairer->theirs->named[peer]))
            join(pairer, slot, pairer->theirs->named[link->to.base]);
    }
}

/* What paired steps of one operator read, and what is read from paired results, if it has one value. */
static void join_neighbours(Pairer *pairer, int slot) {
    enum { MOST_READERS = 16 };
    const Plan *model = pairer->ours->model, *base_model = pairer->theirs->model;
    int base = pairer->pairs->partner[CANDIDATE][slot];
    const Step *step = slot_step(model, slot), *base_step = base >= 0 ? slot_step(base_model, base) : NULL;
    if (step && base_step && step_same_operator(step, base_step))
        EACH_INPUT (input, step)
            if (have_one_value(pairer, input, step_input(base_step, input_at)))
                join(pairer, input, base_step->inputs[input_at]);
    int source = base < 0 && step ? step_input(step, 0) : -1;
    if (source < 0 || (source = pairer->pairs->partner[CANDIDATE][source]) < 0 ||
        base_model->slots[source].reader_count > MOST_READERS)
        return;
    EACH_READER (reader, base_model, source) {
        int result = step_output(&base_model->steps[*reader], slot_position(model, slot));
        if (step_same_operator(step, &base_model->steps[*reader]) && have_one_value(pairer, slot, result))
            join(pairer, slot, result);
    }
}

static void join_by_position(Pairer *pairer, int own) {
    const Step *step = slot_step(pairer->ours->plan, own);
    int peer = pairer->al->twins->pairing.peer[own], slot = pairer->ours->named[own];
    const Step *base_step = peer >= 0 ? slot_step(pairer->theirs->plan, peer) : NULL;
    const Link *link = &pairer->al->links[own];
    if (step && base_step && !link->bond && step_same_operator(step, base_step) &&
        shape_equal(&link->to.outline.shape, &pairer->al->oracle->outlines[peer].shape) &&
        join(pairer, slot, pairer->theirs->named[peer]))
        pairer->pairs->notes[slot] = "paired by position, not by value";
}

/* How a weight that differs from its peer matters. */
typedef enum Bearing { BEARING_NONE, BEARING_BLAMED, BEARING_UNTESTED } Bearing;

static Bearing bearing_of(const Pairer *pairer, int weight, int base) {
    const Alignment *al = pairer->al;
    Bearing bearing = BEARING_NONE;
    EACH_USER (user, al->ours, weight) {
        const Step *step = &al->plan->steps[*user];
        const Link *link = step_output(step, 0) >= 0 ? &al->links[step->outputs[0]] : NULL;
        const Step *base_step = link && link->bond ? slot_step(al->theirs->plan, link->to.base) : NULL;
        if (!base_step || !step_same_function(step, base_step) || step->input_count != base_step->input_count)
            continue;
        bool reads_peer = false, rest_holds = true;
        for (int k = 0; k < step->input_count; k++) {
            bool is_weight = topology_operand(al->ours, step, k) == weight;
            reads_peer |= is_weight && topology_operand(al->theirs, base_step, k) == base;
            rest_holds &= is_weight || step->inputs[k] < 0 || !al->ours->live[step->inputs[k]] ||
                          align_holds(al, step->inputs[k], base_step->inputs[k]);
        }
        if (reads_peer && rest_holds && link->bond == BOND_TRUSTED &&
            !site_unverified(twin_site(pairer->ours, weight)))
            return BEARING_BLAMED;
        /* A shape or a bound can be written in several ways, and all of it takes effect on any input. */
        bool arranges = !dtype_is_float(al->plan->slots[weight].constant->dtype) && step_carries(step) &&
                        topology_operand(al->ours, step, 0) != weight;
        if (reads_peer && rest_holds && link->bond == BOND_VALUE && !link->to.layout &&
            al->plan->slots[weight].constant->count > 1 && !arranges &&
            !site_unverified(twin_site(pairer->ours, weight)))
            bearing = BEARING_UNTESTED;
    }
    return bearing;
}

static Status note_change(Pairer *pairer, int own, int peer, Bearing bearing) {
    Ctx *cx = pairer->analysis->cx;
    Findings *findings = pairer->analysis->findings;
    const Slot *ours = &pairer->ours->plan->slots[own], *theirs = &pairer->theirs->plan->slots[peer];
    int slot = pairer->ours->named[own];
    LOCAL_TEXT(text);
    TRY(difference_describe(cx, theirs->constant, ours->constant, &text));
    TRY(text_status(&text, &cx->err));
    NEED(cx, pairer->pairs->notes[slot] = ctx_string(cx, text_string(&text), text.length));
    pairer->pairs->marks[slot] = '~';
    if (strchr(ours->path, '[')) /* a loop's constant is there once for each iteration */
        VEC_EACH (listed, &findings->weights_changed)
            if (listed->candidate == ours->name)
                return OK;
    return vec_push(
        &findings->weights_changed,
        ((WeightChange){theirs->name, ours->name, pairer->pairs->notes[slot], bearing == BEARING_UNTESTED}),
        &cx->err);
}

/* Weights that differ because a converter folded something into them are not listed as different. */
static Status join_unequal_weight(Pairer *pairer, int own) {
    Ctx *cx = pairer->analysis->cx;
    CTX_SCOPE(cx);
    int unreached, slot = pairer->ours->named[own];
    TRY(weight_unreached(&pairer->analysis->al, own, &unreached));
    int peer = unreached >= 0 ? unreached : pairer->al->twins->pairing.peer[own];
    Value *ours = pairer->ours->plan->slots[own].constant,
          *theirs = peer >= 0 ? pairer->theirs->plan->slots[peer].constant : NULL;
    Likeness likeness;
    if (!theirs || !values_comparable(theirs, ours))
        return OK;
    TRY(agreement_find(cx, theirs, &pairer->al->oracle->sketches[peer], ours, MATCH_DISTANCE, &likeness));
    Bearing bearing = bearing_of(pairer, own, peer);
    bearing = !bearing && unreached >= 0 ? BEARING_UNTESTED : bearing;
    bool agrees = likeness.distance <= MATCH_DISTANCE && !(likeness.layout.shape.rank && bearing);
    bool joined = (agrees || bearing) && join(pairer, slot, pairer->theirs->named[peer]);
    if (!agrees && bearing) /* even if the baseline's is paired with a second copy, as of a tied weight */
        return note_change(pairer, own, peer, bearing);
    if (!joined)
        return OK;
    pairer->analysis->findings->weights_agreeing++;
    pairer->pairs->notes[slot] = likeness.layout.shape.rank ? "stored transposed" : NULL;
    pairer->pairs->marks[slot] = '=';
    return OK;
}

static Status join_rounded_weights(Pairer *pairer, int side) {
    Ctx *cx = pairer->analysis->cx;
    const Twin *twin = &pairer->analysis->twins[side], *other = &pairer->analysis->twins[1 - side];
    for (const Site *site = twin->sites; site < twin->sites + twin->site_count; site++) {
        int slots[2];
        if (!site->stored || site->original < 0 || site->origin < ORIGIN_NEAR)
            continue;
        slots[side] = site->name, slots[1 - side] = other->named[site->original];
        if (!join(pairer, slots[CANDIDATE], slots[BASELINE]))
            continue;
        pairer->analysis->findings->weights_rounded++;
        pairer->pairs->marks[slots[CANDIDATE]] = '=';
        NEED(cx, pairer->pairs->notes[slots[CANDIDATE]] =
                     ctx_printf(cx, "%s to %s%s", site->grid == GRID_FLOAT ? "rounded" : "quantised",
                                dtype_name(site->dtype), side == BASELINE ? " in the baseline" : ""));
    }
    return OK;
}

Status pairs_assign(Analysis *analysis, Pairs *pairs) {
    Ctx *cx = analysis->cx;
    Pairer pairer = {analysis, &analysis->al, &analysis->twins[CANDIDATE], &analysis->twins[BASELINE], pairs};
    const Plan *model = pairer.ours->model, *plan = pairer.ours->plan;
    *pairs = (Pairs){{indices_new(cx, pairer.theirs->model->slot_count), indices_new(cx, model->slot_count)},
                     CTX_NEW(cx, const char *, (size_t)model->slot_count + 1),
                     CTX_NEW(cx, char, (size_t)model->slot_count + 1)};
    NEED(cx, pairs->partner[BASELINE] && pairs->partner[CANDIDATE] && pairs->notes && pairs->marks);
    join_ends(&pairer);
    TRY(join_rounded_weights(&pairer, CANDIDATE));
    TRY(join_rounded_weights(&pairer, BASELINE));
    TRY(join_namesakes(&pairer));
    for (int round = 0; round <= 2; round++) {
        join_linked(&pairer, round);
        for (int slot = model->slot_count - 1; slot >= 0; slot--)
            join_neighbours(&pairer, slot);
    }
    for (int own = 0; own < plan->slot_count; own++) {
        int slot = pairer.ours->named[own];
        if (!plan->slots[own].constant)
            join_by_position(&pairer, own);
        else if (pairer.ours->corrects[own] >= 0)
            pairs->marks[slot] = '=', pairs->notes[slot] = "shifted to make up for rounding";
        else if (pairs->partner[CANDIDATE][slot] >= 0)
            analysis->findings->weights_agreeing += !pairs->marks[slot] && model->slots[slot].constant;
        else if (!analysis->al.links[own].bond)
            TRY(join_unequal_weight(&pairer, own));
    }
    return OK;
}
