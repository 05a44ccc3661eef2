#include "report/einsum.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "report/page.h"

static const char *const stage_names[] = {"input",     "reshape",  "diagonal", "reduce",
                                          "transpose", "multiply", "matmul"};

json_t *einsum_shapes_json(const Einsum *einsum) {
    json_t *shapes = json_array();
    for (int k = 0; k < einsum->operand_count; k++)
        shapes = json_with_item(shapes, shape_json(NULL, &einsum->shapes[k]));
    return shapes;
}

static json_t *stage_name_json(const Decomposition *plan, int stage) {
    int operands = plan->einsum->operand_count;
    if (stage < operands)
        return json_textf("X%d", stage);
    return stage == plan->count - 1 ? json_text("Y") : json_textf("T%d", stage - operands);
}

static json_t *gemm_json(const Einsum *einsum, const Stage *stage) {
    if (stage->kind != STAGE_MATMUL)
        return json_null();
    LabelSet rows = labels_set(&stage->rows), columns = labels_set(&stage->columns);
    LabelSet groups[] = {labels_set(&stage->labels) & ~(rows | columns), rows, columns,
                         labels_set(&stage->inner)};
    json_int_t sizes[COUNT_OF(groups)];
    for (size_t k = 0; k < COUNT_OF(groups); k++)
        sizes[k] = (json_int_t)fmin(einsum_size(einsum, groups[k]), 0x1p62);
    return json_pack("{sI sI sI sI}", "batch", sizes[0], "m", sizes[1], "n", sizes[2], "k", sizes[3]);
}

static json_t *stage_json(const Decomposition *plan, int index) {
    const Stage *stage = &plan->stages[index];
    bool binary = stage->right >= 0;
    Shape shape = einsum_shape(plan->einsum, &stage->labels);
    json_t *inputs = json_with_item(json_array(), stage_name_json(plan, stage->left));
    if (binary)
        inputs = json_with_item(inputs, stage_name_json(plan, stage->right));
    LabelsText right = labels_text(binary ? &plan->stages[stage->right].labels : &(Labels){0});
    json_t *equation = json_textf("%s%s%s->%s", labels_text(&plan->stages[stage->left].labels).text,
                                  binary ? "," : "", right.text, labels_text(&stage->labels).text);
    return json_pack("{ss so so so so so so}", "op", stage_names[stage->kind], "inputs", inputs, "output",
                     stage_name_json(plan, index), "equation", equation, "shape", shape_json(NULL, &shape),
                     "flops", json_double(stage->flops), "gemm", gemm_json(plan->einsum, stage));
}

json_t *decomposition_json(const Decomposition *plan) {
    json_t *steps = json_array();
    for (int k = plan->einsum->operand_count; k < plan->count; k++)
        steps = json_with_item(steps, stage_json(plan, k));
    return json_pack("{so so so so}", "shapes", einsum_shapes_json(plan->einsum), "flops",
                     json_double(plan->flops), "direct_flops", json_double(plan->direct_flops), "steps",
                     steps);
}

typedef struct Figure {
    char text[32];
} Figure;

static Figure figure_scaled(double value, const char *const *units, size_t count) {
    size_t unit = 0;
    for (; unit + 1 < count && value >= 999.5; unit++)
        value /= 1000;
    Figure figure;
    (void)snprintf(figure.text, sizeof figure.text, value < 999.5 ? "%.3g %s" : "%.4g %s", value,
                   units[unit]);
    return figure;
}

static Figure seconds_figure(const json_t *timing, const char *key) {
    return figure_scaled(field_number(timing, key) * 1e9, (const char *[]){"ns", "us", "ms", "s"}, 4);
}

static Figure flops_figure(const json_t *object, const char *key) {
    return figure_scaled(field_number(object, key),
                         (const char *[]){"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"}, 5);
}

/* Only where the ranges do not overlap, and the gap is wider than both deviations together. */
static bool clearly_faster(const json_t *a, const json_t *b) {
    return field_number(a, "repeat") > 1 && field_number(b, "repeat") > 1 &&
           field_number(a, "max_exec") < field_number(b, "min_exec") &&
           field_number(b, "average") - field_number(a, "average") >
               field_number(a, "deviation") + field_number(b, "deviation");
}

static void conclude_one(const json_t *direct, const json_t *decomposed, Text *text) {
    double ratio = field_number(direct, "average") / field_number(decomposed, "average");
    bool once = field_number(direct, "repeat") < 2 || field_number(decomposed, "repeat") < 2;
    if (clearly_faster(decomposed, direct))
        text_printf(text, "the decomposition is %.*f times as fast", ratio < 10 ? 2 : 0, ratio);
    else if (clearly_faster(direct, decomposed))
        text_printf(text, "the direct form is %.*f times as fast", ratio > 0.1 ? 2 : 0, 1 / ratio);
    else
        text_add(text,
                 once ? "one timing cannot tell which is faster" : "neither is faster beyond the spread");
    text_printf(text, ": direct %s ± %s, decomposed %s ± %s.", seconds_figure(direct, "average").text,
                seconds_figure(direct, "deviation").text, seconds_figure(decomposed, "average").text,
                seconds_figure(decomposed, "deviation").text);
}

void timings_conclude(const json_t *timings, Text *text) {
    size_t cases = json_array_size(timings) / 2, faster = 0, slower = 0;
    text_add(text, "The two forms agree, and ");
    if (cases == 1) {
        conclude_one(json_array_get(timings, 0), json_array_get(timings, 1), text);
        return;
    }
    double logs = 0;
    for (size_t k = 0; k < cases; k++) {
        const json_t *direct = json_array_get(timings, 2 * k),
                     *decomposed = json_array_get(timings, 2 * k + 1);
        faster += clearly_faster(decomposed, direct);
        slower += clearly_faster(direct, decomposed);
        logs += log(field_number(direct, "average") / field_number(decomposed, "average"));
    }
    double ratio = exp(logs / (double)cases);
    text_printf(text,
                "of %zu cases the decomposition is faster in %zu, slower in %zu and within the spread in %zu "
                "(%.*f times as fast in the geometric mean).",
                cases, faster, slower, cases - faster - slower, ratio < 10 ? 2 : 0, ratio);
}

static void text_add_shapes(Text *text, const json_t *shapes) {
    size_t k;
    const json_t *shape;
    json_array_foreach (shapes, k, shape) {
        text_add(text, k ? ", " : "");
        text_add_shape(text, shape);
        text_add(text, json_array_size(shape) ? "" : "scalar");
    }
}

/* Pads, and never cuts, what was appended since `start`. */
static void text_pad(Text *text, size_t start, size_t width) {
    text_fit(text, start, MAX(width, text->length - start + 2));
}

static void text_add_step(Text *text, const json_t *step) {
    size_t start = text->length;
    const json_t *inputs = field(step, "inputs"), *gemm = field(step, "gemm");
    text_printf(text, "  %-2s = %s(", field_text(step, "output"), field_text(step, "op"));
    for (size_t k = 0; k < json_array_size(inputs); k++) {
        const char *name = json_string_value(json_array_get(inputs, k));
        text_printf(text, "%s%s", k ? ", " : "", name ? name : "");
    }
    text_add(text, ")");
    text_pad(text, start, 26);
    text_add_line(text, field_text(step, "equation"));
    text_pad(text, start, 46);
    text_add(text, flops_figure(step, "flops").text);
    if (json_is_object(gemm)) {
        text_pad(text, start, 58);
        text_printf(text, "%.0f x GEMM with m=%.0f n=%.0f k=%.0f", field_number(gemm, "batch"),
                    field_number(gemm, "m"), field_number(gemm, "n"), field_number(gemm, "k"));
    }
    text_add(text, "\n");
}

static void text_add_plan(Text *text, const json_t *plan) {
    text_add(text, "\nPlan for ");
    text_add_shapes(text, field(plan, "shapes"));
    text_printf(text, ": %s, against %s directly\n", flops_figure(plan, "flops").text,
                flops_figure(plan, "direct_flops").text);
    const json_t *steps = field(plan, "steps");
    for (size_t k = 0; k < json_array_size(steps); k++)
        text_add_step(text, json_array_get(steps, k));
    if (json_array_size(steps) == 0)
        text_add(text, "  Y  = X0\n");
}

static void text_add_timings(Text *text, const json_t *timings) {
    size_t equation_width = 4, shapes_width = 8, k;
    const json_t *timing;
    json_array_foreach (timings, k, timing) {
        size_t start = text->length;
        text_add_shapes(text, field(timing, "shapes"));
        shapes_width = MAX(shapes_width, text->length - start + 2);
        text_fit(text, start, 0);
        equation_width = MAX(equation_width, json_string_length(field(timing, "eq")) + 2);
    }
    text_printf(text, "\n%-*s%-*s%-12s%-7s%10s%11s%10s%10s  %s\n", (int)equation_width, "eq",
                (int)shapes_width, "shapes", "rt", "dec", "average", "deviation", "min", "max", "calls");
    json_array_foreach (timings, k, timing) {
        size_t start = text->length;
        text_add_line(text, field_text(timing, "eq"));
        text_fit(text, start, equation_width);
        text_add_shapes(text, field(timing, "shapes"));
        text_fit(text, start, equation_width + shapes_width);
        text_printf(text, "%-12s%-7s%10s%11s%10s%10s  %.0f x %.0f\n", field_text(timing, "rt"),
                    field_text(timing, "dec"), seconds_figure(timing, "average").text,
                    seconds_figure(timing, "deviation").text, seconds_figure(timing, "min_exec").text,
                    seconds_figure(timing, "max_exec").text, field_number(timing, "repeat"),
                    field_number(timing, "number"));
    }
}

void text_add_einsum(Text *text, const json_t *head) {
    const json_t *plans = field(head, "plans"), *timings = field(head, "timings");
    for (size_t k = 0; k < json_array_size(plans); k++)
        text_add_plan(text, json_array_get(plans, k));
    if (json_array_size(timings))
        text_add_timings(text, timings);
}
