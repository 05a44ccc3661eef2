#include "report/dataset.h"

static void add_cell(Text *cells, const char *string) {
    text_add_line(cells, string);
    text_append(cells, "", 1);
}

bool requirement_is_unmet(const json_t *requirement) {
    return !json_is_true(field(requirement, "met"));
}

void cells_add_requirement(Text *cells, const json_t *requirement) {
    add_cell(cells, field_text(requirement, "requirement"));
    add_cell(cells, requirement_is_unmet(requirement) ? "NOT MET" : "met");
    add_cell(cells, field_text(requirement, "message"));
}

bool pooled_is_telling(const json_t *output) {
    const json_t *pooled = field(output, "pooled");
    if (field_given(pooled, "accuracy_drop") || field_given(pooled, "boxes"))
        return true;
    bool pooled_differently = field_number(pooled, "samples") > 1 || field_given(pooled, "mask");
    return pooled_differently && field_given(pooled, "abs") && !json_is_true(field(output, "identical")) &&
           !json_is_true(field(pooled, "cache"));
}

static void add_metrics(Text *cells, const json_t *output, const json_t *pooled) {
    text_printf(cells, "abs %.3g, l2 %.3g, cosine %.6g, psnr %.1f dB", field_number(pooled, "abs"),
                field_number(pooled, "l2"), field_number(pooled, "cosine"), field_number(pooled, "psnr"));
    /* A judgement has a top-1 only where the output looks like scores of classes. */
    if (field_given(output, "top1") && field_given(pooled, "top1"))
        text_printf(cells, ", top1 %.6g, kl %.3g", field_number(pooled, "top1"), field_number(pooled, "kl"));
    if (field_given(pooled, "accuracy_drop"))
        text_printf(cells, ", accuracy %.4g to %.4g", field_number(field(pooled, "accuracy"), "baseline"),
                    field_number(field(pooled, "accuracy"), "candidate"));
    if (field_given(pooled, "boxes"))
        text_printf(cells, ", boxes %.4g", field_number(pooled, "boxes"));
    if (field_given(pooled, "mask")) {
        text_add(cells, "; without the positions that '");
        text_add_line(cells, field_text(pooled, "mask"));
        text_add(cells, "' marks as padding");
    }
}

void cells_add_pooled(Text *cells, const json_t *output) {
    const json_t *pooled = field(output, "pooled"), *worst = json_array_get(field(pooled, "worst"), 0);
    double samples = field_number(pooled, "samples");
    text_add_line(cells, field_text(output, "name"));
    text_printf(cells, ": %.0f of %.0f sample%s outside the tolerance", field_number(pooled, "failing"),
                samples, samples == 1 ? "" : "s");
    if (worst && samples > 1) {
        text_add(cells, "; the worst is ");
        text_add_line(cells, field_text(worst, "label"));
    }
    text_append(cells, "", 1);
    add_metrics(cells, output, pooled);
    text_append(cells, "", 1);
}
