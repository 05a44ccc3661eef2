/* ONNX's MatMul has no strides, so the transposes that a model needs are not the plan's. Each value is
 * therefore followed with the order and shape that it really has, and is rearranged only when read. */
#include "einsum/export.h"

#include <string.h>

/* The labels of each axis of a tensor: several for a merged axis, and none for one of size 1. */
typedef struct Axes {
    int count;
    Labels of[MAX_RANK + 1];
} Axes;

typedef struct Item {
    const char *name;
    Labels labels; /* in the order of memory */
    Axes axes;
} Item;

/* As with a Text, the first failure is remembered and reported at the end. */
typedef struct Writer {
    Ctx *cx;
    const Einsum *einsum;
    bool any_size;
    Status status;
    VEC(Node) nodes;
    VEC(Initializer) constants;
    const char *sizes[LABEL_COUNT]; /* the results that hold the labels' sizes */
} Writer;

static void writer_close(Writer *writer) {
    vec_free(&writer->nodes);
    vec_free(&writer->constants);
}

static void *writer_copy(Writer *writer, const void *items, size_t count, size_t size) {
    void *copy = writer->status == OK ? ctx_alloc(writer->cx, count + 1, size) : NULL;
    if (!copy)
        writer->status = ctx_failure(writer->cx);
    else if (count)
        memcpy(copy, items, count * size);
    return copy;
}

static const char *writer_name(Writer *writer, const char *stem, size_t number) {
    const char *name = ctx_printf(writer->cx, "%s%zu", stem, number);
    if (!name)
        writer->status = ctx_failure(writer->cx);
    return name ? name : "";
}

static const char *emit(Writer *writer, const char *op_type, const char *const *inputs, int input_count,
                        const Attr *attrs, int attr_count) {
    const char *output = writer_name(writer, "t", writer->nodes.count);
    Node node = {writer_name(writer, op_type, writer->nodes.count), op_type, "", ""};
    node.inputs = writer_copy(writer, inputs, (size_t)input_count, sizeof *inputs);
    node.outputs = writer_copy(writer, &output, 1, sizeof output);
    node.attrs = writer_copy(writer, attrs, (size_t)attr_count, sizeof *attrs);
    node.input_count = input_count;
    node.output_count = 1;
    node.attr_count = attr_count;
    if (writer->status == OK)
        writer->status = vec_push(&writer->nodes, node, &writer->cx->err);
    return output;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__}), (int)COUNT_OF(((const char *const[]){__VA_ARGS__}))
#define INT_ATTR(key, value) ((Attr){key, ATTR_INT, .i = (value)})

static const char *emit_ints(Writer *writer, const int64_t *values, int count) {
    Ctx *cx = writer->cx;
    Initializer constant = {writer_name(writer, "c", writer->constants.count)};
    constant.tensor = ctx_keep(cx, tensor_from(cx, DT_I64, SHAPE(count), values));
    if (writer->status == OK)
        writer->status = constant.tensor ? vec_push(&writer->constants, constant, &cx->err) : ctx_failure(cx);
    return constant.name;
}

static const char *emit_int(Writer *writer, int64_t value) {
    return emit_ints(writer, &value, 1);
}

static const char *emit_label_size(Writer *writer, int label) {
    for (int k = 0; !writer->sizes[label] && k < writer->einsum->operand_count; k++) {
        int axis = labels_find(&writer->einsum->operands[k], label);
        if (axis < 0)
            continue;
        const char *shape = emit(writer, "Shape", NAMES(writer_name(writer, "X", (size_t)k)), NULL, 0);
        writer->sizes[label] = emit(writer, "Gather", NAMES(shape, emit_int(writer, axis)), NULL, 0);
    }
    return writer->sizes[label];
}

static const char *emit_axis_size(Writer *writer, const Labels *axis) {
    const char *size = axis->count ? emit_label_size(writer, axis->of[0]) : emit_int(writer, 1);
    for (int k = 1; k < axis->count; k++)
        size = emit(writer, "Mul", NAMES(size, emit_label_size(writer, axis->of[k])), NULL, 0);
    return size;
}

static const char *emit_shape(Writer *writer, const Axes *axes) {
    int64_t dims[COUNT_OF(axes->of)] = {0};
    const char *sizes[COUNT_OF(axes->of)] = {0};
    for (int k = 0; k < axes->count; k++) {
        Shape merged = einsum_shape(writer->einsum, &axes->of[k]);
        dims[k] = shape_product(&merged, 0, merged.rank);
        sizes[k] = writer->any_size ? emit_axis_size(writer, &axes->of[k]) : NULL;
    }
    if (!writer->any_size || axes->count == 0)
        return emit_ints(writer, dims, axes->count);
    return emit(writer, "Concat", sizes, axes->count, &INT_ATTR("axis", 0), 1);
}

static Axes axes_apart(const Labels *labels) {
    Axes axes = {labels->count};
    for (int k = 0; k < labels->count; k++)
        axes.of[k] = (Labels){1, {labels->of[k]}};
    return axes;
}

static Item item_of(const char *name, Axes axes) {
    Item item = {name, .axes = axes};
    for (int k = 0; k < axes.count; k++)
        for (int part = 0; part < axes.of[k].count; part++)
            item.labels.of[item.labels.count++] = axes.of[k].of[part];
    return item;
}

static const char *emit_reshape(Writer *writer, const Item *item, const Axes *axes) {
    bool same = item->axes.count == axes->count;
    for (int k = 0; same && k < axes->count; k++)
        same = labels_equal(&item->axes.of[k], &axes->of[k]);
    return same ? item->name : emit(writer, "Reshape", NAMES(item->name, emit_shape(writer, axes)), NULL, 0);
}

static const char *emit_apart(Writer *writer, const Item *item) {
    Axes apart = axes_apart(&item->labels);
    return emit_reshape(writer, item, &apart);
}

static Item emit_transpose(Writer *writer, const Item *item, const Labels *order) {
    int64_t perm[MAX_RANK] = {0};
    Labels unused = item->labels;
    for (int k = 0; k < order->count; k++) {
        perm[k] = labels_find(&unused, order->of[k]);
        unused.of[perm[k]] = UINT8_MAX;
    }
    size_t count = (size_t)order->count;
    Attr attr = {"perm", ATTR_INTS, .count = count, .ints = writer_copy(writer, perm, count, sizeof *perm)};
    return item_of(emit(writer, "Transpose", NAMES(emit_apart(writer, item)), &attr, 1), axes_apart(order));
}

/* The item with the given axes, which hold each of its labels. */
static const char *emit_arranged(Writer *writer, Item item, Axes axes) {
    Labels order = item_of("", axes).labels;
    if (!labels_equal(&order, &item.labels))
        item = emit_transpose(writer, &item, &order);
    return emit_reshape(writer, &item, &axes);
}

/* Two axes of size n, merged, have their diagonal n + 1 elements apart. */
static Item emit_one_diagonal(Writer *writer, Item item, int first, int second) {
    uint8_t label = item.labels.of[first];
    Labels kept = {0};
    for (int k = 0; k < item.labels.count; k++)
        if (k != second)
            kept.of[kept.count++] = item.labels.of[k];
    Axes merged = axes_apart(&kept);
    merged.of[first] = (Labels){2, {label, label}};
    const char *x = emit_arranged(writer, item, merged);
    const char *step = writer->any_size ? emit_label_size(writer, label) : NULL;
    step = step ? emit(writer, "Add", NAMES(step, emit_int(writer, 1)), NULL, 0)
                : emit_int(writer, writer->einsum->sizes[label] + 1);
    const char *start = emit_int(writer, 0), *end = emit_int(writer, INT64_MAX);
    return item_of(emit(writer, "Slice", NAMES(x, start, end, emit_int(writer, first), step), NULL, 0),
                   axes_apart(&kept));
}

static Item emit_diagonal(Writer *writer, Item item) {
    for (int second = item.labels.count - 1; second > 0; second--) {
        int first = labels_find(&item.labels, item.labels.of[second]);
        if (first < second)
            item = emit_one_diagonal(writer, item, first, second);
    }
    return item;
}

static Item emit_reduce(Writer *writer, const Item *item, LabelSet kept) {
    int64_t axes[MAX_RANK] = {0};
    int count = 0;
    for (int k = 0; k < item->labels.count; k++)
        if (!(kept & label_bit(item->labels.of[k])))
            axes[count++] = k;
    const char *x = emit_apart(writer, item);
    Labels labels = labels_within(&item->labels, kept);
    return item_of(
        emit(writer, "ReduceSum", NAMES(x, emit_ints(writer, axes, count)), &INT_ATTR("keepdims", 0), 1),
        axes_apart(&labels));
}

/* An axis for each label, but for the leading ones that the item lacks: broadcasting supplies those. */
static Axes axes_broadcast(const Item *item, const Labels *labels) {
    Axes axes = {0};
    for (int k = 0; k < labels->count; k++) {
        bool has = labels_find(&item->labels, labels->of[k]) >= 0;
        if (has || axes.count)
            axes.of[axes.count++] = (Labels){has, {labels->of[k]}};
    }
    return axes;
}

static Item emit_multiply(Writer *writer, const Item *a, const Item *b, const Labels *labels) {
    const char *left = emit_arranged(writer, *a, axes_broadcast(a, labels));
    const char *right = emit_arranged(writer, *b, axes_broadcast(b, labels));
    return item_of(emit(writer, "Mul", NAMES(left, right), NULL, 0), axes_apart(labels));
}

static Axes axes_matrix(const Labels *batch, Labels rows, Labels columns) {
    Axes axes = axes_apart(batch);
    axes.of[axes.count++] = rows;
    axes.of[axes.count++] = columns;
    return axes;
}

static bool is_ordered(const Item *item, const Labels *first, const Labels *then) {
    Labels order = labels_join(*first, *then);
    return then->count && labels_equal(&item->labels, &order);
}

static Item emit_matmul(Writer *writer, const Item *a, const Item *b, Labels inner) {
    LabelSet left = labels_set(&a->labels), right = labels_set(&b->labels);
    Labels batch = labels_within(&a->labels, right & ~labels_set(&inner));
    Labels rows = labels_within(&a->labels, ~right), columns = labels_within(&b->labels, ~left);
    /* Without a batch, Gemm takes either side transposed, and MatMul any number of axes for rows. */
    bool flip_a = !batch.count && is_ordered(a, &inner, &rows);
    bool flip_b = !batch.count && is_ordered(b, &columns, &inner) && columns.count;
    bool gemm = flip_a || flip_b, rows_apart = !batch.count && !gemm && rows.count;
    Axes a_axes = flip_a ? axes_matrix(&batch, inner, rows) : axes_matrix(&batch, rows, inner);
    Axes b_axes = flip_b ? axes_matrix(&batch, columns, inner) : axes_matrix(&batch, inner, columns);
    Axes result = axes_matrix(&batch, rows, columns);
    if (rows_apart) {
        a_axes = result = axes_apart(&rows);
        a_axes.of[a_axes.count++] = inner;
        result.of[result.count++] = columns;
    }
    const char *x = emit_arranged(writer, *a, a_axes), *y = emit_arranged(writer, *b, b_axes);
    Attr flips[] = {INT_ATTR("transA", flip_a), INT_ATTR("transB", flip_b)};
    return item_of(emit(writer, gemm ? "Gemm" : "MatMul", NAMES(x, y), flips, gemm ? 2 : 0), result);
}

static Item emit_stage(Writer *writer, const Decomposition *plan, int index, const Item *items) {
    const Stage *stage = &plan->stages[index];
    if (stage->kind == STAGE_INPUT)
        return item_of(writer_name(writer, "X", (size_t)index), axes_apart(&stage->labels));
    Item item = items[stage->left];
    switch (stage->kind) {
    case STAGE_RESHAPE: /* the output's own comes at the end */
        if (stage->labels.count < item.labels.count)
            item.labels = stage->labels;
        return item;
    case STAGE_DIAGONAL:
        return emit_diagonal(writer, item);
    case STAGE_REDUCE:
        return emit_reduce(writer, &item, labels_set(&stage->labels));
    case STAGE_MULTIPLY:
        return emit_multiply(writer, &item, &items[stage->right], &stage->labels);
    case STAGE_MATMUL:
        return emit_matmul(writer, &item, &items[stage->right], stage->inner);
    default:
        return item;
    }
}

static ValueInfo declare(Writer *writer, const char *name, const Labels *labels, Shape shape) {
    for (int k = 0; writer->any_size && writer->status == OK && k < labels->count; k++) {
        const char *symbol = ctx_printf(writer->cx, "%s%s", labels->of[k] < LETTER_LABELS ? "" : "batch",
                                        labels_text(&(Labels){1, {labels->of[k]}}).text);
        writer->status = symbol ? ctx_symbol(writer->cx, symbol, &shape.dims[k]) : ctx_failure(writer->cx);
    }
    return (ValueInfo){name, {.kind = VALUE_TENSOR, .dtype = DT_F32, .shape = shape}};
}

/* The oldest that knows the opset, since runtimes refuse newer ones than their own. */
static int ir_version(int opset) {
    static const int newest_opsets[] = {14, 18, 20, 22, 23, 24}; /* of IR versions 7, 8, ... */
    int version = 7;
    for (size_t k = 0; k < COUNT_OF(newest_opsets) && opset > newest_opsets[k]; k++)
        version++;
    return version;
}

/* `result` becomes Y. */
static Status writer_finish(Writer *writer, const char *result, int opset, const Model **finished) {
    static const char *const output_name[] = {"Y"};
    const Einsum *einsum = writer->einsum;
    if (writer->nodes.count == 0)
        emit(writer, "Identity", NAMES(result), NULL, 0);
    TRY(writer->status);
    writer->nodes.items[writer->nodes.count - 1].outputs = output_name;

    int count = einsum->operand_count;
    ValueInfo *infos = CTX_NEW(writer->cx, ValueInfo, (size_t)count + 1);
    NEED(writer->cx, infos);
    for (int k = 0; k < count; k++)
        infos[k] =
            declare(writer, writer_name(writer, "X", (size_t)k), &einsum->operands[k], einsum->shapes[k]);
    infos[count] = declare(writer, "Y", &einsum->output, einsum_shape(einsum, &einsum->output));

    Model model = {ir_version(opset), "lockstep",
                   .graph = {"einsum", .inputs = infos, .outputs = infos + count}};
    model.opsets = (Opsets){writer_copy(writer, &(Opset){"", opset}, 1, sizeof(Opset)), 1};
    Graph *graph = &model.graph;
    graph->nodes = writer_copy(writer, writer->nodes.items, writer->nodes.count, sizeof(Node));
    graph->initializers =
        writer_copy(writer, writer->constants.items, writer->constants.count, sizeof(Initializer));
    graph->node_count = (int)writer->nodes.count;
    graph->initializer_count = (int)writer->constants.count;
    graph->input_count = count;
    graph->output_count = 1;
    *finished = writer_copy(writer, &model, 1, sizeof model);
    return writer->status;
}

Status decomposition_model(Ctx *cx, const Decomposition *plan, int opset, bool any_size,
                           const Model **model) {
    CTX_SCOPE(cx);
    CLEANUP(writer_close) Writer writer = {cx, plan->einsum, any_size};
    Item *items = ctx_scratch(cx, (size_t)plan->count, sizeof *items);
    NEED(cx, items);
    for (int k = 0; k < plan->count; k++)
        items[k] = emit_stage(&writer, plan, k, items);
    Item last = items[plan->count - 1];
    const Labels *output = &plan->einsum->output;
    Axes axes = axes_apart(output);
    for (int k = 0; k < output->count; k++)
        axes.of[k].count = labels_find(&last.labels, output->of[k]) >= 0;
    return writer_finish(&writer, emit_arranged(&writer, last, axes), opset, model);
}

Status einsum_model(Ctx *cx, const Einsum *einsum, const char *equation, int opset, const Model **model) {
    CLEANUP(writer_close) Writer writer = {cx, einsum};
    const char *inputs[MOST_OPERANDS];
    for (int k = 0; k < einsum->operand_count; k++)
        inputs[k] = writer_name(&writer, "X", (size_t)k);
    size_t length = strlen(equation);
    Attr attr = {"equation", ATTR_STRING, .s = {writer_copy(&writer, equation, length, 1), length}};
    return writer_finish(&writer, emit(&writer, "Einsum", inputs, einsum->operand_count, &attr, 1), opset,
                         model);
}
