/* Links between results, and the values that resynchronising hands on. */
#include "blame/search.h"

double dtype_tolerance(DType dtype) {
    double rounding = rounding_distance(dtype);
    return rounding ? MAX(TOLERANCE_FLOAT32, MIN(5 * rounding, 0.25)) : 0;
}

static Value *laid_out(Ctx *cx, Value *value, const Layout *layout, const Shape *shape) {
    if (value->kind != VALUE_TENSOR || (!layout && shape_equal(&value->shape, shape)))
        return value;
    return layout ? layout_apply(cx, layout, value, shape) : tensor_reshape(cx, value, shape);
}

Status swap_value(Search *search, const Swap *swap, Value **value) {
    TRY(store_get(search->baseline.store, swap->base, value));
    NEED(search->cx,
         *value = laid_out(search->cx, *value, swap->layout.shape.rank ? &swap->layout : NULL, &swap->shape));
    return OK;
}

Status link_expected(Search *search, const Link *link, Value **value) {
    if (link->like >= 0)
        return store_get(search->baseline.store, link->like, value);
    TRY(store_get(search->baseline.store, link->base, value));
    NEED(search->cx, *value = laid_out(search->cx, *value, link->layout, &link->shape));
    return OK;
}

Swap link_swap(const Search *search, int slot) {
    const Link *link = &search->links[slot];
    return (Swap){slot, link->base, link->layout ? *link->layout : (Layout){.shape.rank = 0}, link->shape};
}

Value *link_real_value(Ctx *cx, const Link *link, Value *value) {
    const Quantisation *q = &link->quantisation;
    return q->scale ? calc_affine(cx, tensor_cast(cx, value, DT_F32), q->scale, -q->zero * q->scale) : value;
}

static Tensor *requantised(Ctx *cx, const Link *link, Tensor *real) {
    const DTypeInfo *info = dtype_info(link->dtype);
    Tensor *steps =
        calc_affine(cx, tensor_cast(cx, real, DT_F64), 1 / link->quantisation.scale, link->quantisation.zero);
    for (size_t k = 0; steps && k < steps->count; k++)
        tensor_set(steps, k, fmin(fmax(nearbyint(tensor_get(steps, k)), info->lowest), info->highest));
    return tensor_cast(cx, steps, link->dtype);
}

/* A mask must stay finite, or multiplying it by zero would give NaN. */
static Tensor *narrowed(Ctx *cx, const Link *link, const Sketch *sketch, Tensor *wide) {
    if (sketch->masked && !link->sketch.special && dtype_is_float(link->dtype) && dtype_is_float(wide->dtype))
        wide = calc_max(
            cx, wide,
            tensor_scalar(cx, wide->dtype,
                          MAX(dtype_info(link->dtype)->lowest / 2, dtype_info(wide->dtype)->lowest)));
    return tensor_cast(cx, wide, link->dtype);
}

Status link_supply(void *owner, int slot, Value **value) {
    Search *search = owner;
    const Link *link = &search->links[slot];
    if (!link_matched(link) || search->plan->slots[slot].constant)
        return OK;
    TRY(link_expected(search, link, value));
    if (link->quantisation.scale)
        *value = requantised(search->cx, link, *value);
    else if ((*value)->kind == VALUE_TENSOR && (*value)->dtype != link->dtype)
        *value = narrowed(search->cx, link, &search->baseline.sketches[link->base], *value);
    NEED(search->cx, *value);
    return OK;
}

Status link_own_value(Search *search, int slot, Value **value) {
    const Step *step = slot_step(search->plan, slot);
    const Link *link = &search->links[slot];
    if (!step || !link_matched(link) || link->exact)
        return store_get(search->store, slot, value);
    Value **outputs;
    TRY(store_run(search->store, step, &outputs));
    *value = outputs[slot_position(search->plan, slot)];
    return OK;
}

static Status link_measure(Search *search, Link *link, Value *expected, Value *own) {
    Ctx *cx = search->cx;
    NEED(cx, own = link_real_value(cx, link, own));
    if (search->trying || link->exact || !metrics_possible(expected, own))
        return OK;
    Metrics *local = CTX_NEW(cx, Metrics, 1);
    NEED(cx, link->local = local);
    return metrics_measure(cx, expected, own, local);
}

void link_store(Search *search, int slot, const Link *link) {
    if (link_root(search, slot) >= 0)
        search->claims[link_root(search, slot)]--;
    search->links[slot] = *link;
    if (link_matched(link))
        search->claims[link_root(search, slot)]++;
}

/* Completes a link from its match, base and layout. `own` may be NULL if `like` and `exact` are set. */
Status link_set(Search *search, int slot, Link link, Value *own) {
    CTX_SCOPE(search->cx);
    Baseline *baseline = &search->baseline;
    if (link_matched(&link) && own) {
        Value *expected;
        link.like = -1;
        TRY(link_expected(search, &link, &expected));
        if (!link.layout && shape_equal(&expected->shape, &baseline->sides[link.base]->shape))
            link.like = baseline->known[link.base].same;
        else
            TRY(baseline_find_identical(baseline, expected, &link.like));
        link.exact = link.distance == 0 && value_identical(expected, own);
        TRY(link_measure(search, &link, expected, own));
    }
    if (link_matched(&link)) {
        bool live = search->roles[slot].live;
        link.anchor = live ? link.base : -1;
        link.sources = live ? root_bit(baseline_root(baseline, link.base)) : 0;
        link.depth = 0;
    }
    link_store(search, slot, &link);
    return OK;
}

Link link_of_value(Link link, const Value *value) {
    link.done = true;
    link.kind = value->kind;
    link.dtype = value->dtype;
    link.shape = value->shape;
    return link;
}

Status link_identical(Search *search, int slot, Link link, int base, Match match) {
    const Baseline *baseline = &search->baseline;
    const Side *side = baseline->sides[base];
    link = link_of_value(link, &(Value){side->value_kind, side->dtype, side->shape});
    link.match = match;
    link.base = base;
    link.like = baseline->known[base].same;
    link.exact = true;
    link.sketch = baseline->sketches[base];
    return link_set(search, slot, link, NULL);
}

Status link_substitute(Search *search, const Swap *swap, Match match) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    Link link = search->links[swap->slot];
    Value *own, *expected;
    TRY(link_own_value(search, swap->slot, &own));
    TRY(swap_value(search, swap, &expected));
    Value *real = link_real_value(cx, &link, own);
    NEED(cx, real);
    TRY(likeness_distance(cx, expected, &search->baseline.sketches[swap->base], real, INFINITY,
                          &link.distance));
    Layout *layout = swap->layout.shape.rank ? CTX_NEW(cx, Layout, 1) : NULL;
    if (swap->layout.shape.rank) {
        NEED(cx, layout);
        *layout = swap->layout;
    }
    link.match = match;
    link.base = swap->base;
    link.layout = layout;
    link.shape = swap->shape;
    link.local = NULL;
    link.idle = false;
    return link_set(search, swap->slot, link, own);
}

bool can_stand_in(const Side *side, const Link *link) {
    if (side->value_kind != link->kind)
        return false;
    if (side->dtype == link->dtype || link->kind != VALUE_TENSOR)
        return true;
    bool floats = dtype_is_float(link->dtype) || link->quantisation.scale;
    return dtype_in(side->dtype, TYPES_REAL) && dtype_in(link->dtype, TYPES_REAL) &&
           dtype_is_float(side->dtype) == floats;
}

bool link_is_surplus(const Search *search, int slot, int base) {
    const Link *link = &search->links[slot];
    int root = baseline_root(&search->baseline, base);
    if (link_matched(link) || link->sources != root_bit(root) || !search->claims[root] ||
        link->sketch.count != search->baseline.sketches[base].count)
        return false;
    EACH_READER (reader, search->plan, slot)
        EACH_OUTPUT (output, &search->plan->steps[*reader])
            if (search->roles[output].live && link_matched(&search->links[output]) &&
                !step_moves(&search->plan->steps[*reader]))
                return false;
    return true;
}

static bool is_only_dequantised(const Plan *plan, int slot) {
    EACH_READER (reader, plan, slot)
        if (!step_moves(&plan->steps[*reader]) || !(step_flags(&plan->steps[*reader]) & OP_QUANTISED))
            return false;
    return true;
}

/* A quantised operator takes its result's scale and zero point as two adjacent scalars: the last such
 * pair, or the first where any number of operands follow. Other operators keep their input's. */
Quantisation link_quantisation(const Search *search, int slot, DType dtype) {
    const Step *step = slot_step(search->plan, slot);
    Quantisation quantisation = {0};
    if (!dtype_in(dtype, TYPES_BYTE) || !search->roles[slot].live || !step->input_count ||
        step->inputs[0] < 0)
        return quantisation;
    if (!(step_flags(step) & OP_QUANTISED))
        return search->links[step->inputs[0]].dtype == dtype ? search->links[step->inputs[0]].quantisation
                                                             : quantisation;
    /* Between a quantising and a dequantising step there is nothing to judge. */
    if (step->output_count > 1 || (step_moves(step) && is_only_dequantised(search->plan, slot)))
        return quantisation;
    for (int k = 0; k + 1 < step->input_count && !(k == 1 && quantisation.scale); k++) {
        const Link *scale = step->inputs[k] >= 0 ? &search->links[step->inputs[k]] : NULL;
        const Link *zero = step->inputs[k + 1] >= 0 ? &search->links[step->inputs[k + 1]] : NULL;
        if (scale && zero && dtype_is_float(scale->dtype) && zero->dtype == dtype &&
            scale->sketch.count == 1 && zero->sketch.count == 1)
            quantisation = (Quantisation){scale->sketch.sum, zero->sketch.sum};
    }
    return quantisation;
}

/* The slot of the scale by which a weight is dequantised, or -1. */
static int scale_slot(const Plan *plan, int slot) {
    for (int source; (source = slot_moved_from(plan, slot)) >= 0; slot = source) {
        const Step *step = slot_step(plan, slot);
        if ((step_flags(step) & OP_QUANTISED) && step->input_count > 1 && step->inputs[1] >= 0)
            return step->inputs[1];
    }
    return -1;
}

double weight_step(const Search *search, int slot, int base) {
    int ours = scale_slot(search->plan, slot), theirs = scale_slot(search->baseline.plan, base);
    return fmax(ours >= 0 ? search->links[ours].sketch.highest : 0,
                theirs >= 0 ? search->baseline.sketches[theirs].highest : 0);
}
