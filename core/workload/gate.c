/* Whether a run's outputs pass: by its requirements if it has any, and else by the tolerance. */
#include <math.h>
#include <string.h>

#include "compare/declared.h"
#include "workload/workload.h"

typedef struct Gate {
    Workload *workload;
    json_t *entries;
    size_t unmet;
    Text *first_unmet; /* in words */
} Gate;

static const Type *output_type(const Workload *workload, const Judged *output) {
    return &workload_plan(workload)->outputs[output - workload->outputs].info->type;
}

/* Whether the output can have the metric, by what the model declares. */
static bool may_have_metric(const Workload *workload, const Judged *output, Metric metric) {
    const Type *type = output_type(workload, output);
    while (type->kind != VALUE_TENSOR && type->element)
        type = type->element;
    if (metric == METRIC_ACCURACY_DROP || metric == METRIC_BOXES)
        return output_has_metric(workload, output, metric);
    if (metric == METRIC_TOP1 || metric == METRIC_KL)
        return type->dtype == DT_UNKNOWN || dtype_is_float(type->dtype);
    return metric <= METRIC_FAILING || (metric <= METRIC_PSNR && type->dtype != DT_STRING);
}

bool requirement_covers(const Requirement *requirement, const Judged *output) {
    if (output->partner == KEPT_APART)
        return false;
    return requirement->output_length ? requirement_names(requirement, output->name) : !output->cache;
}

static Status refuse_output(const Workload *workload, const Requirement *requirement) {
    LOCAL_TEXT(names);
    for (int k = 0; k < MIN(workload->output_count, 12); k++)
        text_printf(&names, "%s'%s'", k ? ", " : "", workload->outputs[k].name);
    return INVALID(workload->run->cx,
                   "option 'require': '%s' names no output that is compared; the outputs are %s%s",
                   requirement->text, text_string(&names), workload->output_count > 12 ? " and more" : "");
}

static Status requirement_check(const Workload *workload, const Requirement *requirement) {
    bool covers = false;
    for (int k = 0; k < workload->output_count; k++) {
        if (!requirement_covers(requirement, &workload->outputs[k]))
            continue;
        if (may_have_metric(workload, &workload->outputs[k], requirement->metric))
            return OK;
        covers = true;
    }
    if (!covers)
        return refuse_output(workload, requirement);
    return INVALID(workload->run->cx, "option 'require': '%s' applies to no output that has the metric %s",
                   requirement->text, metric_specs[requirement->metric].name);
}

Status gate_open(Workload *workload) {
    Ctx *cx = workload->run->cx;
    const Strings *texts = &workload->run->options->require;
    Requirement *requirements = CTX_NEW(cx, Requirement, texts->count);
    NEED(cx, workload->requirements = requirements);
    workload->requirement_count = texts->count;
    for (size_t r = 0; r < texts->count; r++) {
        TRY(requirement_parse(texts->items[r], &requirements[r], &cx->err));
        if (requirements[r].kind == REQUIRE_METRIC && requirements[r].metric != METRIC_SAME_TOKENS)
            TRY(requirement_check(workload, &requirements[r]));
    }
    return OK;
}

/* `message` says what was found. */
static Status entry_add(Gate *gate, const Requirement *requirement, const char *output, json_t *value,
                        bool met, const Text *message) {
    Error *err = &gate->workload->run->cx->err;
    if (!met && !gate->unmet++)
        text_printf(gate->first_unmet, "%s is not met: %s", requirement->text, text_string(message));
    TRY(json_push(gate->entries,
                  json_pack("{so so so sb so}", "requirement", json_text(requirement->text), "output",
                            json_text(output), "value", value, "met", met, "message",
                            json_text(text_string(message))),
                  err));
    return text_status(message, err);
}

static Status no_fault_evaluate(Gate *gate, const Requirement *requirement, Facts facts) {
    const Workload *workload = gate->workload;
    const char *non_finite = NULL;
    for (int k = workload->output_count; k-- > 0;)
        non_finite = workload->outputs[k].new_non_finite ? workload->outputs[k].name : non_finite;
    LOCAL_TEXT(message);
    if (facts.logic_culprits)
        text_printf(&message, "%d logic culprit%s not accepted", facts.logic_culprits,
                    facts.logic_culprits == 1 ? " is" : "s are");
    else if (facts.undecided)
        text_add(&message, "the diagnosis is undecided");
    else if (non_finite)
        text_printf(&message, "output '%s' has a NaN or infinity that is not expected", non_finite);
    else
        text_add(&message, "no fault stands against it");
    bool met = !facts.logic_culprits && !facts.undecided && !non_finite;
    return entry_add(gate, requirement, NULL, json_integer(facts.logic_culprits), met, &message);
}

static int failing_outputs(const Workload *workload) {
    int failing = 0;
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++)
        failing += output->partner == UNPAIRED || output->worst.outcome != OUTCOME_SUCCESS;
    return failing;
}

static Status tolerance_evaluate(Gate *gate, const Requirement *requirement) {
    int failing = failing_outputs(gate->workload);
    LOCAL_TEXT(message);
    if (failing)
        text_printf(&message, "%d output%s outside the tolerance", failing, failing == 1 ? " is" : "s are");
    else
        text_add(&message, "every output is within the tolerance");
    return entry_add(gate, requirement, NULL, json_integer(failing), !failing, &message);
}

/* With enough digits that a value which misses the bound does not read as the bound. */
static void add_figure(Text *text, double value, double bound) {
    char digits[32];
    for (int precision = 4; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        double shown = strtod(digits, NULL);
        if ((shown < bound) == (value < bound) && (shown > bound) == (value > bound))
            break;
    }
    text_add(text, digits);
}

static Status figure_evaluate(Gate *gate, const Requirement *requirement, const char *output, double value) {
    LOCAL_TEXT(message);
    text_add(&message, metric_specs[requirement->metric].name);
    if (output)
        text_printf(&message, " of '%s'", output);
    text_add(&message, " is ");
    add_figure(&message, value, requirement->bound);
    return entry_add(gate, requirement, output, json_double(value), requirement_admits(requirement, value),
                     &message);
}

static Status metric_evaluate(Gate *gate, const Requirement *requirement) {
    const Workload *workload = gate->workload;
    if (requirement->metric == METRIC_SAME_TOKENS)
        return figure_evaluate(gate, requirement, NULL, generation_same_tokens(workload));
    bool measured = false;
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++) {
        if (!requirement_covers(requirement, output) || !output->pooled.samples ||
            !output_has_metric(workload, output, requirement->metric))
            continue;
        TRY(figure_evaluate(gate, requirement, output->name,
                            pooled_value(&output->pooled, requirement->metric)));
        TRY(support_warn(gate->workload, requirement, output));
        measured = true;
    }
    if (measured)
        return OK;
    LOCAL_TEXT(message);
    text_add(&message, "no output gave that metric");
    return entry_add(gate, requirement, NULL, json_null(), false, &message);
}

static Status requirements_evaluate(Gate *gate, Facts facts) {
    const Workload *workload = gate->workload;
    for (size_t r = 0; r < workload->requirement_count; r++) {
        const Requirement *requirement = &workload->requirements[r];
        TRY(requirement->kind == REQUIRE_NO_FAULT    ? no_fault_evaluate(gate, requirement, facts)
            : requirement->kind == REQUIRE_TOLERANCE ? tolerance_evaluate(gate, requirement)
                                                     : metric_evaluate(gate, requirement));
    }
    return OK;
}

Status workload_gate(Workload *workload, Facts facts, Text *summary, bool *passed) {
    Run *run = workload->run;
    /* A check may have reference tensors alone. */
    bool compared = run->options->references.count, misshapen = false;
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++) {
        compared |= output->compared;
        misshapen |= output->partner == UNPAIRED || output->misshapen;
    }
    *passed = compared && !failing_outputs(workload);
    if (workload->generation)
        generation_summarise(workload, summary);
    if (!workload->requirement_count)
        return OK;
    LOCAL_TEXT(first_unmet);
    Gate gate = {workload, json_array(), .first_unmet = &first_unmet};
    TRY(json_put(run->report.head, "requirements", gate.entries, &run->cx->err));
    TRY(requirements_evaluate(&gate, facts));
    *passed = compared && !misshapen && !gate.unmet;
    text_add(summary, summary->length ? " " : "");
    if (gate.unmet > 1)
        text_printf(summary, "The requirement %s. %zu more %s not met.", text_string(&first_unmet),
                    gate.unmet - 1, gate.unmet == 2 ? "is" : "are");
    else if (gate.unmet)
        text_printf(summary, "The requirement %s.", text_string(&first_unmet));
    else if (misshapen)
        text_add(summary, "No requirement excuses an output that is missing, or of another shape or type.");
    else
        text_add(summary,
                 workload->requirement_count == 1 ? "The requirement is met." : "All requirements are met.");
    return text_status(&first_unmet, &run->cx->err);
}
