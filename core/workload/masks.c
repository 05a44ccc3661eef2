/* Which input marks the padded positions of an output. */
#include <string.h>

#include "inputs/usage.h"
#include "workload/workload.h"

static const Slot *input_slot(const Plan *plan, int input) {
    return &plan->slots[plan->inputs[input]];
}

static int input_find(const Plan *plan, const char *name) {
    for (int input = 0; input < plan->input_count; input++)
        if (strcmp(input_slot(plan, input)->name, name) == 0)
            return input;
    return NO_MASK;
}

/* A key_padding_mask is 1 at the padding, and an image's mask says nothing of padding. */
static bool is_attention_mask(const Slot *input) {
    bool named = name_has(input->name, "attention_mask") || name_has(input->name, "attn_mask") ||
                 name_has(input->name, "input_mask") || strcmp(input->name, "mask") == 0;
    return named && input->type && input->type->shape.rank == 2;
}

/* A model with an encoder and a decoder has a mask for each. Their lengths may be equal by chance. */
static bool is_of_same_half(const Plan *plan, const char *mask, const char *output) {
    bool of_encoder = name_has(mask, "encoder") ||
                      (!name_has(mask, "decoder") && input_find(plan, "decoder_input_ids") != NO_MASK);
    return of_encoder == name_has(output, "encoder") || (!of_encoder && !name_has(mask, "decoder"));
}

/* A length that varies is not a number of classes or features, even on a sample where the two are equal. */
static bool may_lead(const Shape *mask, const Shape *output) {
    return output->rank == RANK_UNKNOWN ||
           (output->rank >= 2 && (dim_known(mask->dims[1]) || !dim_known(output->dims[1])));
}

static int mask_guess(const Plan *plan, int output) {
    const ValueInfo *info = plan->outputs[output].info;
    for (int input = 0; input < plan->input_count; input++) {
        const Slot *slot = input_slot(plan, input);
        if (is_attention_mask(slot) && is_of_same_half(plan, slot->name, info->name) &&
            may_lead(&slot->type->shape, &info->type.shape))
            return input;
    }
    return NO_MASK;
}

/* OUTPUT=INPUT, where either name may hold '='. */
static Status mask_choose(Workload *workload, const char *setting) {
    Ctx *cx = workload->run->cx;
    const char *unknown = NULL;
    for (Judged *output = workload->outputs; output < workload->outputs + workload->output_count; output++) {
        size_t length = strlen(output->name);
        if (strncmp(setting, output->name, length) != 0 || setting[length] != '=')
            continue;
        unknown = setting + length + 1;
        int input = input_find(workload_plan(workload), unknown);
        if (input != NO_MASK || !*unknown) {
            output->mask = input;
            output->mask_chosen = true;
            return OK;
        }
    }
    if (unknown)
        return INVALID(cx, "option 'mask' names '%s', which is not an input", unknown);
    return INVALID(cx, "option 'mask': '%s' is not OUTPUT=INPUT or OUTPUT=, with the name of an output",
                   setting);
}

Status masks_open(Workload *workload) {
    for (int k = 0; k < workload->output_count; k++)
        workload->outputs[k].mask =
            workload->outputs[k].cache ? NO_MASK : mask_guess(workload_plan(workload), k);
    VEC_EACH (setting, &workload->run->options->mask)
        TRY(mask_choose(workload, *setting));
    return OK;
}

static bool leads(const Value *mask, const Value *output) {
    bool fits = mask->kind == VALUE_TENSOR && output->kind == VALUE_TENSOR &&
                dtype_in(mask->dtype, TYPES_REAL) && mask->shape.rank <= output->shape.rank;
    for (int axis = 0; fits && axis < mask->shape.rank; axis++)
        fits = mask->shape.dims[axis] == output->shape.dims[axis];
    return fits;
}

Status mask_find(Workload *workload, Judged *output, const Sample *sample, const Value *expected,
                 const Tensor **mask) {
    *mask = NULL;
    if (output->mask == NO_MASK)
        return OK;
    const Value *value = (workload->baseline ? sample->baseline : sample->candidate)[output->mask];
    const char *name = input_slot(workload_plan(workload), output->mask)->name;
    if (!leads(value, expected) && output->mask_chosen)
        return INVALID(workload->run->cx,
                       "option 'mask': the shape %s of '%s' does not lead the shape %s of '%s'",
                       shape_text(&value->shape).text, name, shape_text(&expected->shape).text, output->name);
    if (!leads(value, expected))
        return OK;
    size_t zeros = 0, ones = 0;
    for (size_t k = 0; k < value->count; k++)
        zeros += tensor_get(value, k) == 0, ones += tensor_get(value, k) == 1;
    /* An additive mask is 0 at the real positions, so one of all zeros hides nothing. */
    if (!zeros || (!output->mask_chosen && (!ones || zeros + ones != value->count)))
        return OK;
    *mask = value;
    output->masked_by = name;
    return OK;
}
