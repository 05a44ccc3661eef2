/* One line a row, in the columns of onnx-array-api's `compare`. */
#include "report/einsum.h"
#include "report/page.h"

enum { KIND_WIDTH = 6, DTYPE_WIDTH = 8, SHAPE_WIDTH = 18, SUMMARY_WIDTH = 4, OP_WIDTH = 15, SIDE_WIDTH = 60 };

static void add_column(Text *text, const char *string, size_t width) {
    size_t start = text->length;
    text_add_line(text, string);
    text_fit(text, start, width);
    text_add(text, " ");
}

static void add_side(Text *text, const json_t *side) {
    if (!json_is_object(side))
        return;
    add_column(text, field_text(side, "kind"), KIND_WIDTH);
    add_column(text, field_text(side, field(side, "container") ? "container" : "dtype"), DTYPE_WIDTH);
    const json_t *shape = field(side, "shape");
    if (json_array_size(shape))
        text_printf(text, "%zu:", json_array_size(shape));
    else
        text_add(text, "  ");
    size_t start = text->length;
    text_add_shape(text, shape);
    text_fit(text, start, SHAPE_WIDTH);
    text_add(text, " ");
    add_column(text, field_text(side, "summary"), SUMMARY_WIDTH);
    add_column(text, field_text(side, "op_type"), OP_WIDTH);
    text_add_side_name(text, side);
}

static void add_pair(Page *page, const json_t *row) {
    Text *text = &page->text;
    size_t width = page->how->column_width > 0 ? (size_t)page->how->column_width : SIDE_WIDTH;
    text_add_line(text, field_text(row, "mark"));
    for (int i = 0; i < 2; i++) {
        text_add(text, " | ");
        size_t start = text->length;
        add_side(text, field(row, i ? "candidate" : "baseline"));
        text_fit(text, start, width);
    }
    const json_t *metrics = field(row, "metrics");
    if (field(metrics, "abs") && !page->how->without_discrepancies)
        text_printf(text, " | a=%.5g r=%.5g", field_number(metrics, "abs"), field_number(metrics, "rel"));
}

void page_add_rows(Page *page) {
    text_add_einsum(&page->text, page->head);
    bool one_sided = field_is(page->head, "kind", "trace");
    for (const json_t *row; (row = page_next_row(page));) {
        text_printf(&page->text, "%03.0f ", field_number(row, "index") + 1);
        if (one_sided)
            add_side(&page->text, field(row, "candidate"));
        else
            add_pair(page, row);
        text_add(&page->text, "\n");
    }
}

void render_rows(Page *page) {
    page_add_rows(page);
    text_add_link(&page->text, page->head);
}
