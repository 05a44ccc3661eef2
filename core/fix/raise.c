/* Switching sites off in the model itself. A step of the twin is raised, that is, written out in float32 in
 * the place of the model's node, if its own rounding is off or it reads a value that the model's types cannot
 * hold. */
#include "fix/convert.h"
#include "fix/cures.h"

typedef struct Raiser {
    const Patient *patient;
    const Twin *twin;
    Draft *draft;
    bool *off;                 /* by site */
    bool *unrounded;           /* by slot of the twin: only its float32 form has its value */
    const char **names;        /* by slot of the twin: its float32 form, once that is in the draft */
    const char *(*refined)[3]; /* by site: the new codes, scale and zero point of a weight */
} Raiser;

static bool is_off(const Raiser *raiser, int slot) {
    return raiser->twin->site_at[slot] >= 0 && raiser->off[raiser->twin->site_at[slot]];
}

/* The model's slot that holds this one, in its own type; or -1. */
static int model_slot(const Twin *twin, int slot) {
    return twin->slot_of[twin->named[slot]] == slot ? twin->named[slot] : -1;
}

/* With the codes and scales that a remedy gave it, if one did. */
static const char *decode_weight(Raiser *raiser, const Site *site) {
    const char *const *refined = raiser->refined[site - raiser->twin->sites];
    int axis = 0;
    if (!refined[0])
        return convert_to_twin(raiser->draft, raiser->twin, site->name, site->dtype);
    weight_product(raiser->patient, site, &axis);
    return draft_apply(raiser->draft, "DequantizeLinear", attr_of_int("axis", axis), refined, 3);
}

static void raise_step(Raiser *raiser, const Step *step);

static const char *float32_form(Raiser *raiser, int slot) {
    const Twin *twin = raiser->twin;
    const Site *site = twin_site(twin, slot);
    const Slot *own = &twin->plan->slots[slot];
    int named = model_slot(twin, slot);
    if (raiser->names[slot])
        return raiser->names[slot];
    /* A bias has no scale of its own to be decoded with. */
    if (site && site->stored &&
        (is_off(raiser, slot) || named < 0 || (site->grid == GRID_LINEAR && site->encoding.times >= 0)))
        raiser->names[slot] = draft_constant(raiser->draft, own->name, own->constant);
    else if (site && site->stored && site->grid == GRID_LINEAR)
        raiser->names[slot] = decode_weight(raiser, site);
    else if (named >= 0)
        raiser->names[slot] = convert_to_twin(raiser->draft, twin, named, raiser->patient->dtypes[named]);
    else if (own->constant)
        raiser->names[slot] = draft_constant(raiser->draft, own->name, own->constant);
    else
        raise_step(raiser, slot_step(twin->plan, slot));
    return raiser->names[slot];
}

/* Gives the model's slot its value from the float32 one. Where the site is on, later steps read it rounded.
 */
static void settle_result(Raiser *raiser, int slot, const char *name) {
    const Twin *twin = raiser->twin;
    const Site *site = twin_site(twin, slot);
    int named = model_slot(twin, slot);
    bool on = site && !is_off(raiser, slot);
    raiser->names[slot] = name;
    raiser->unrounded[slot] = !on;
    if (named < 0)
        return;
    DType dtype = raiser->patient->dtypes[named];
    raiser->unrounded[slot] &= dtype_is_narrow(dtype) || twin->encodings[named].scale >= 0;
    if (!site || site->grid != GRID_DYNAMIC) /* that one finds its own scale, from its input */
        draft_define(raiser->draft, twin->model->slots[named].name,
                     convert_to_model(raiser->draft, twin, named, dtype, name));
    raiser->names[slot] = on ? NULL : name;
}

static void raise_step(Raiser *raiser, const Step *step) {
    Draft *draft = raiser->draft;
    const char **inputs =
        CTX_NEW(draft->cx, const char *, (size_t)(step->input_count + step->output_count) + 1);
    if (!draft_ok(draft, inputs ? OK : ERR_MEMORY))
        return;
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k] >= 0 ? float32_form(raiser, step->inputs[k]) : "";
    convert_step(draft, raiser->twin->plan, step, inputs, inputs + step->input_count);
    EACH_OUTPUT (slot, step)
        settle_result(raiser, slot, inputs[step->input_count + slot_at]);
}

static bool must_raise(const Raiser *raiser, const Step *step) {
    bool must = false;
    EACH_OUTPUT (slot, step)
        must |= is_off(raiser, slot);
    EACH_INPUT (input, step) {
        const Site *site = twin_site(raiser->twin, input);
        if (site && site->grid == GRID_PACKED && site->stored && !is_off(raiser, input))
            return false; /* only its own operator can read it */
        must |= raiser->unrounded[input] || (site && site->stored && is_off(raiser, input));
    }
    return must && !*step->path && convert_admits(raiser->draft, step);
}

/* A bias in int32 that has its own DequantizeLinear must be in steps of the product's two scales, or else
 * runtimes fuse it wrongly. Once either changes, it is a float. */
static void free_biases(Raiser *raiser, const Site *changed) {
    const Topology *topology = raiser->patient->topology;
    EACH_USER (user, topology, changed->slot) {
        int bias = topology_operand(topology, &topology->plan->steps[*user], 2);
        const Site *site = twin_site(raiser->twin, bias);
        if (site && site->stored && site->dtype == DT_I32 && step_is(site->step, "DequantizeLinear"))
            raiser->off[raiser->twin->site_at[bias]] = true;
    }
}

/* A bias that made up for a weight's rounding must not go on doing so once that is cured. */
static void uncorrect_bias(Raiser *raiser, const Site *cured) {
    const Twin *twin = raiser->twin;
    for (int slot = 0; twin->corrected_count && slot < twin->plan->slot_count; slot++) {
        if (twin->corrects[slot] != cured->slot || raiser->names[slot])
            continue;
        raiser->names[slot] =
            draft_constant(raiser->draft, twin->plan->slots[slot].name, twin->plan->slots[slot].constant);
        if (twin_site(twin, slot)) {
            raiser->off[twin->site_at[slot]] = true;
            continue;
        }
        EACH_READER (reader, twin->model, twin->named[slot])
            EACH_INPUT (input, &twin->model->steps[*reader])
                if (input == twin->named[slot])
                    draft_set_input(raiser->draft, &twin->model->steps[*reader], input_at,
                                    raiser->names[slot]);
    }
}

/* Applies the remedies in place, and notes the sites that are off. */
static Status take_cures(Raiser *raiser, const Cures *cures, const bool *chosen) {
    const Twin *twin = raiser->twin;
    Tensor *by_site = tensor_zeros(raiser->draft->cx, DT_U8, SHAPE(twin->site_count));
    NEED(raiser->draft->cx, by_site);
    uint8_t *remedies = by_site->data;
    VEC_EACH (cure, cures) {
        remedies[cure->site - twin->sites] |= chosen[cure - cures->items] << cure->remedy;
        raiser->off[cure->site - twin->sites] = remedies[cure->site - twin->sites] >> REMEDY_FLOAT32 & 1;
    }
    VEC_EACH (cure, cures) {
        ptrdiff_t site = cure->site - twin->sites;
        if (!chosen[cure - cures->items])
            continue;
        if (!raiser->off[site])
            TRY(requantise_apply(raiser->patient, cure, remedies[site], raiser->draft,
                                 raiser->refined[site]));
        if (cure->remedy != REMEDY_BALANCE) /* that one keeps the scales */
            free_biases(raiser, cure->site);
        uncorrect_bias(raiser, cure->site);
    }
    return OK;
}

Status cures_apply(const Patient *patient, const Cures *cures, const bool *chosen, bool *off,
                   const Model **model) {
    Ctx *cx = patient->cx;
    CTX_SCOPE(cx);
    const Twin *twin = patient->twin;
    size_t slots = (size_t)twin->plan->slot_count + 1;
    LOCAL_DRAFT(draft);
    Raiser raiser = {patient,
                     twin,
                     &draft,
                     off,
                     ctx_scratch(cx, slots, sizeof(bool)),
                     (const char **)ctx_scratch(cx, slots, sizeof(char *))};
    NEED(cx, raiser.unrounded && raiser.names);
    memset(raiser.unrounded, 0, slots * sizeof(bool));
    memset((void *)raiser.names, 0, slots * sizeof(char *));
    NEED(cx, raiser.refined = ctx_scratch(cx, (size_t)twin->site_count + 1, sizeof *raiser.refined));
    memset((void *)raiser.refined, 0, (size_t)twin->site_count * sizeof *raiser.refined);
    memset(off, 0, (size_t)twin->site_count * sizeof(bool));
    TRY(draft_open(&draft, cx, twin->model->model));
    TRY(take_cures(&raiser, cures, chosen));
    for (const Step *step = twin->plan->steps; step < twin->plan->steps + twin->plan->step_count; step++)
        if (must_raise(&raiser, step))
            raise_step(&raiser, step);
    return draft_finish(&draft, model);
}
