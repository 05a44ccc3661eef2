/* Finds the baseline's counterpart of each candidate result: by structure if it can, else by value. */
#include "blame/inquiry.h"

enum { MOST_NEAR = 160, MOST_FAR = 12, NEAR_PER_STEP = 12, FEW_ELEMENTS = 16 };

/* Away from where a result is expected, only a close likeness is evidence. */
static const double FAR_TOLERANCE = 0.03;

/* What a step's results take over from its inputs, until they are matched themselves. */
static Link link_inherited(const Search *search, const Step *step) {
    Link link = UNLINKED;
    link.tolerance = step_flags(step) & OP_QUANTISED ? TOLERANCE_QUANTISED : 0;
    EACH_INPUT (input, step) {
        const Link *from = &search->links[input];
        /* A loose match may be a look-alike's, and then its error shows in the next step. */
        double doubt = from->match == MATCH_VALUE ? MIN(1.5 * from->distance, 1.5 * TOLERANCE_QUANTISED) : 0;
        link.tolerance = MAX(link.tolerance,
                             MAX(link_matched(from) ? doubt : from->tolerance, dtype_tolerance(from->dtype)));
        if (!search->roles[input].live)
            continue;
        link.anchor = MAX(link.anchor, from->anchor);
        link.depth = MAX(link.depth, from->depth);
        link.sources |= from->sources;
    }
    link.depth += !step_moves(step);
    return link;
}

static Status match_twin(Search *search, const Step *step, bool *found) {
    int *inputs = ctx_scratch(search->cx, (size_t)step->input_count, sizeof(int));
    NEED(search->cx, inputs);
    for (int k = 0; k < step->input_count; k++) {
        const Link *link = step->inputs[k] >= 0 ? &search->links[step->inputs[k]] : NULL;
        inputs[k] = link ? link->like : -1;
        if (link && (link->like < 0 || link->dtype != search->baseline.sides[link->like]->dtype))
            return OK;
    }
    const Step *twin = baseline_find_twin(&search->baseline, step, inputs);
    *found = twin != NULL;
    for (int k = 0; twin && k < step->output_count; k++)
        if (step->outputs[k] >= 0)
            TRY(link_identical(search, step->outputs[k], UNLINKED, twin->outputs[k], MATCH_TWIN));
    return OK;
}

Status match_operand(Search *search, int slot, int base, bool *agrees) {
    *agrees = slot < 0 || base < 0 ? slot == base : link_is_like(search, slot, base);
    if (*agrees || slot < 0 || base < 0 || search->roles[slot].live || search->baseline.roles[base].live)
        return OK;
    const Shape *shape = &search->links[slot].shape, *base_shape = &search->baseline.sides[base]->shape;
    if (!shape_equal(shape, base_shape) &&
        (search->links[slot].sketch.count != 1 || search->baseline.sketches[base].count != 1))
        return OK;
    CTX_SCOPE(search->cx);
    Value *got, *expected;
    TRY(store_get(search->store, slot, &got));
    TRY(store_get(search->baseline.store, base, &expected));
    *agrees = difference_is_rounding(expected, got, weight_step(search, slot, base));
    return OK;
}

Status operands_agree(Search *search, const Step *step, const Step *base_step, bool crossed, bool *agree) {
    *agree = true;
    for (int live = 1; live >= 0; live--) /* the live ones first, since those cost nothing */
        for (int k = 0; k < step->input_count && *agree; k++)
            if ((step->inputs[k] >= 0 && search->roles[step->inputs[k]].live) == live)
                TRY(match_operand(search, step->inputs[k], base_step->inputs[crossed ? 1 - k : k], agree));
    return OK;
}

/* The search for one result's counterpart. */
typedef struct Quest {
    Search *search;
    const Step *step;
    int slot;
    Value *real;
    Link link;
    Layout layout;
    bool unbounded; /* the best so far stands however far off, so anything much closer is better */
} Quest;

static double quest_limit(const Quest *quest, int base) {
    const Baseline *baseline = &quest->search->baseline;
    DType dtype = baseline->sides[base]->dtype;
    if (!dtype_is_float(dtype) && !dtype_in(dtype, TYPES_COMPLEX) &&
        baseline->sides[base]->value_kind == VALUE_TENSOR)
        return 0;
    double limit = MAX(quest->link.tolerance,
                       baseline->known[base].coarse ? TOLERANCE_QUANTISED : dtype_tolerance(dtype));
    const Step *base_step = slot_step(baseline->plan, base);
    /* A few numbers agree loosely by chance. */
    bool chancy = quest->link.sketch.count < FEW_ELEMENTS && !step_moves(quest->step) &&
                  !(base_step && step_same_operator(base_step, quest->step));
    return chancy ? MIN(limit, dtype_tolerance(DT_F16)) : limit;
}

/* Takes `base` if it is within the limit and closer than the best so far. */
static Status quest_try(Quest *quest, int base, double limit, Match match) {
    Baseline *baseline = &quest->search->baseline;
    const Sketch *sketch = &baseline->sketches[base];
    bool has_best = link_matched(&quest->link);
    if (has_best)
        limit = quest->unbounded ? quest->link.distance / 2 : MIN(limit, quest->link.distance);
    if (sketch->count != quest->link.sketch.count || baseline->sides[base]->value_kind != quest->real->kind ||
        (has_best &&
         (quest->link.distance == 0 ||
          baseline_root(baseline, base) == baseline_root(baseline, quest->link.base)) &&
         !quest->link.layout) ||
        (isfinite(limit) && !(sketch_distance(sketch, &quest->link.sketch) <= limit + 1e-7)))
        return OK;
    CTX_SCOPE(baseline->cx);
    Value *expected;
    Likeness likeness = {0};
    TRY(store_get(baseline->store, base, &expected));
    if (match == MATCH_VALUE)
        TRY(likeness_measure(baseline->cx, expected, sketch, quest->real, limit, &likeness));
    else
        TRY(likeness_distance(baseline->cx, expected, sketch, quest->real, limit, &likeness.distance));
    bool plainer = quest->link.layout && !likeness.layout.shape.rank &&
                   likeness.distance <= quest->link.distance * 1.0001;
    if (!plainer && (likeness.distance > limit || (has_best && likeness.distance >= quest->link.distance)))
        return OK;
    quest->link.match = match;
    quest->link.base = base;
    quest->link.distance = likeness.distance;
    quest->layout = likeness.layout;
    quest->link.layout = likeness.layout.shape.rank ? &quest->layout : NULL;
    return OK;
}

static Status quest_try_siblings(Quest *quest, const int *near, int count) {
    Search *search = quest->search;
    const Plan *plan = search->baseline.plan;
    const Step *step = quest->step;
    for (int k = 0; k < count && !link_matched(&quest->link); k++) {
        const Step *sibling = slot_step(plan, near[k]);
        if (!sibling || !step_same_function(sibling, step) ||
            !can_stand_in(search->baseline.sides[near[k]], &quest->link) ||
            slot_position(plan, near[k]) != slot_position(search->plan, quest->slot) ||
            !shape_equal(&search->baseline.sides[near[k]]->shape, &quest->link.shape))
            continue;
        bool agree;
        TRY(operands_agree(search, step, sibling, false, &agree));
        if (!agree && (step_flags(step) & OP_COMMUTES) && step->input_count == 2)
            TRY(operands_agree(search, step, sibling, true, &agree));
        if (agree)
            TRY(quest_try(quest, near[k], INFINITY, MATCH_SIBLING));
    }
    return OK;
}

/* Whether two quantising steps have the same scale and zero point. */
static Status same_grid(Search *search, const Step *a, const Step *b, bool *same) {
    *same = a->input_count == b->input_count;
    for (int k = 1; k < a->input_count && *same; k++) {
        Value *ours, *theirs;
        if (a->inputs[k] == b->inputs[k] || !(*same = a->inputs[k] >= 0 && b->inputs[k] >= 0))
            continue;
        TRY(store_get(search->store, a->inputs[k], &ours));
        TRY(store_get(search->store, b->inputs[k], &theirs));
        *same = value_identical(ours, theirs);
    }
    return OK;
}

/* The matched result that this one is only a rounding of: by a cast between floats, or by
 * quantising and dequantising. -1 if there is none. */
static Status rounded_source(Quest *quest, int *source) {
    Search *search = quest->search;
    *source = slot_moved_from(search->plan, quest->slot);
    const Step *before = *source >= 0 ? slot_step(search->plan, *source) : NULL;
    bool rounds = *source >= 0 && search->links[*source].dtype != quest->link.dtype;
    if (rounds && before && !link_matched(&search->links[*source]) &&
        (step_flags(quest->step) & step_flags(before) & OP_QUANTISED) && step_moves(before)) {
        TRY(same_grid(search, before, quest->step, &rounds));
        *source = before->inputs[0];
    }
    bool real = dtype_is_float(quest->link.dtype) || quest->link.quantisation.scale;
    if (!rounds || !real || !dtype_is_float(search->links[*source].dtype) || search->links[*source].like < 0)
        *source = -1;
    return OK;
}

static Status quest_try_far(Quest *quest) {
    int far[MOST_FAR];
    bool live = quest->search->roles[quest->slot].live;

    double limit =
        MIN(quest->link.tolerance,
            live && quest->link.sketch.count >= 64 ? FAR_TOLERANCE : dtype_tolerance(quest->link.dtype));
    int count =
        sketch_index_find(&quest->search->baseline.index, &quest->link.sketch, limit + 1e-7, far, MOST_FAR);
    for (int k = 0; k < count; k++)
        if (quest->search->baseline.roles[far[k]].live == live)
            TRY(quest_try(quest, far[k], MIN(limit, quest_limit(quest, far[k])), MATCH_VALUE));
    return OK;
}

static bool differs_only_in_seed(const Step *a, const Step *b) {
    int cursor = 0;
    for (const char *name; (name = op_next_differing_attr(a->def, a->node, b->def, b->node, &cursor));)
        if (strcmp(name, "seed") != 0)
            return false;
    return true;
}

/* The first draw from the same distribution that is not yet taken. */
static Status quest_try_random(Quest *quest) {
    Search *search = quest->search;
    const Baseline *baseline = &search->baseline;
    for (int base = 0; base < baseline->plan->slot_count && !link_matched(&quest->link); base++) {
        const Step *step = slot_step(baseline->plan, base);
        bool alike = step && step_same_operator(step, quest->step) &&
                     !search->claims[baseline_root(baseline, base)] &&
                     baseline->sides[base]->dtype == quest->link.dtype &&
                     shape_equal(&baseline->sides[base]->shape, &quest->link.shape) &&
                     differs_only_in_seed(step, quest->step);
        if (alike && !(step_flags(step) & OP_SHAPE_ONLY))
            TRY(operands_agree(search, quest->step, step, false, &alike));
        if (alike)
            TRY(quest_try(quest, base, INFINITY, MATCH_RANDOM));
    }
    return OK;
}

static Status quest_run(Quest *quest) {
    Search *search = quest->search;
    int near[MOST_NEAR], source, goal = search->goals[quest->slot];
    int count =
        quest->link.anchor >= 0 ? baseline_near(&search->baseline, quest->link.anchor, near, MOST_NEAR) : 0;
    if (step_flags(quest->step) & OP_RANDOM)
        return quest_try_random(quest);
    TRY(quest_try_siblings(quest, near, count));
    if (!link_matched(&quest->link)) {
        TRY(rounded_source(quest, &source));
        if (source >= 0)
            TRY(quest_try(quest, search->links[source].like, INFINITY, MATCH_SIBLING));
        quest->unbounded = link_matched(&quest->link) && isfinite(quest->link.distance);
        if (goal >= 0)
            TRY(quest_try(quest, goal, quest_limit(quest, goal), MATCH_VALUE));
        /* Layers look alike, so a loose match must lie about as far on as the candidate has come. */
        int reach = NEAR_PER_STEP * (quest->link.depth + 2);
        for (int k = 0; k < count; k++)
            TRY(quest_try(quest, near[k],
                          MIN(quest_limit(quest, near[k]), k < reach ? INFINITY : FAR_TOLERANCE),
                          MATCH_VALUE));
    }
    if (!link_matched(&quest->link) ||
        (quest->link.match == MATCH_VALUE && quest->link.distance > 0 && count == MOST_NEAR &&
         quest->link.distance > quest->link.tolerance / 4))
        TRY(quest_try_far(quest));

    return OK;
}

static Status match_result(Search *search, const Step *step, int slot, Link link, Value *value) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    int identical, goal = search->goals[slot];
    store_forget(search->store, slot);
    TRY(baseline_find_identical(&search->baseline, value, &identical));
    if (identical >= 0)
        return link_identical(search, slot, link, identical, MATCH_VALUE);
    Quest quest = {search, step, slot, .link = link_of_value(link, value)};
    quest.link.tolerance =
        MAX(link.tolerance, value->kind == VALUE_TENSOR ? dtype_tolerance(value->dtype) : TOLERANCE_FLOAT32);
    if (value->kind == VALUE_TENSOR)
        quest.link.quantisation = link_quantisation(search, slot, value->dtype);
    if (quest.link.quantisation.scale)
        quest.link.tolerance = MAX(quest.link.tolerance, TOLERANCE_QUANTISED);
    NEED(cx, quest.real = link_real_value(cx, &quest.link, value));
    TRY(sketch_take(cx, quest.real, &quest.link.sketch));
    /* A weight is judged by the step that uses it, and a few constant numbers are alike by chance. */
    if (search->roles[slot].live || goal >= 0 ||
        (search->roles[slot].weight < 0 && value->count >= FEW_ELEMENTS))
        TRY(quest_run(&quest));
    if (quest.link.layout) {
        Layout *kept = CTX_NEW(cx, Layout, 1);
        NEED(cx, quest.link.layout = kept);
        *kept = quest.layout;
    }
    bool doubtful;
    TRY(link_set(search, slot, quest.link, value));
    TRY(audit_doubt(search, slot, link.depth, &doubtful));
    if (doubtful) {
        quest.link.match = MATCH_NONE;
        quest.link.layout = NULL;
        link_store(search, slot, &quest.link);
    }
    if (!link_matched(&quest.link))
        store_put(search->store, slot, value);
    return OK;
}

/* An output that is close to its pair is that one, even if another result is as close. */
static Status prefer_goal(Search *search, int slot) {
    const Link *link = &search->links[slot];
    int goal = search->goals[slot];
    if (!link_matched(link) || !link_misses_goal(search, slot) ||
        !shape_equal(&link->shape, &search->baseline.sides[goal]->shape))
        return OK;
    CTX_SCOPE(search->cx);
    Value *expected, *got;
    double distance, limit = MAX(link->tolerance, MAX(dtype_tolerance(link->dtype),
                                                      dtype_tolerance(search->baseline.sides[goal]->dtype)));
    TRY(store_get(search->baseline.store, goal, &expected));
    TRY(link_expected(search, link, &got));
    TRY(likeness_distance(search->cx, expected, &search->baseline.sketches[goal], got, limit, &distance));
    bool close = distance <= limit ||
                 (search->baseline.known[goal].coarse &&
                  link_root(search, slot) == baseline_root(&search->baseline, goal) && distance < 0.5);
    return close ? link_substitute(search, &(Swap){slot, goal, .shape = link->shape}, MATCH_VALUE) : OK;
}

static Status match_computed(Search *search, const Step *step) {
    Value **outputs;
    TRY(store_run(search->store, step, &outputs));
    Link inherited = link_inherited(search, step);
    EACH_OUTPUT (slot, step) {
        if (step->forwards) /* each output has only its own input behind it */
            inherited = link_inherited(
                search, &(Step){.inputs = &step->inputs[slot_at], .input_count = 1, .forwards = true});
        TRY(match_result(search, step, slot, inherited, outputs[slot_at]));
        EACH_INPUT (input, step)
            search->links[slot].idle |= search->links[slot].match == MATCH_VALUE &&
                                        link_root(search, input) == link_root(search, slot);
    }
    return OK;
}

Status match_step(Search *search, const Step *step) {
    CTX_SCOPE(search->cx);
    bool has_twin = false;
    TRY(match_twin(search, step, &has_twin));
    if (!has_twin)
        TRY(match_computed(search, step));
    EACH_OUTPUT (slot, step)
        TRY(prefer_goal(search, slot));
    return OK;
}
