#include "runs/einsum_cases.h"

#include <string.h>

enum { DEFAULT_SIZE = 30, MOST_SHAPE_SETS = 1000 };

typedef struct Reader {
    Ctx *cx;
    const char *text, *at;
} Reader;

static Status reader_fail(const Reader *reader, const char *expected) {
    return INVALID(reader->cx,
                   "shape is wrong at position %td: expected %s; write 30, or 10,20,30, or (2,3);(3,4)",
                   reader->at - reader->text + 1, expected);
}

static bool reader_takes(Reader *reader, char c) {
    reader->at += strspn(reader->at, " ");
    if (*reader->at != c)
        return false;
    reader->at += c != '\0';
    return true;
}

static Status read_size(Reader *reader, int64_t *size) {
    reader->at += strspn(reader->at, " ");
    size_t digits = strspn(reader->at, "0123456789");
    *size = digits ? strtoll(reader->at, NULL, 10) : 0;
    if (*size < 1 || *size > INT32_MAX)
        return reader_fail(reader, "a size from 1 to 2147483647");
    reader->at += digits;
    return OK;
}

static Status read_shape(Reader *reader, Shape *shape) {
    if (!reader_takes(reader, '('))
        return reader_fail(reader, "'('");
    while (!reader_takes(reader, ')')) {
        int64_t size = 0;
        TRY(read_size(reader, &size));
        TRY(shape_push(shape, size, &reader->cx->err));
        if (!reader_takes(reader, ',') && *reader->at != ')')
            return reader_fail(reader, "',' or ')'");
    }
    return OK;
}

static Status add_set(Ctx *cx, const Equation *equation, ShapeSets *sets, Shape **shapes) {
    if (sets->count == MOST_SHAPE_SETS)
        return FAIL(&cx->err, ERR_LIMIT, "shape may list at most %d sizes", MOST_SHAPE_SETS);
    NEED(cx, *shapes = CTX_NEW(cx, Shape, (size_t)equation->operand_count));
    return vec_push(sets, *shapes, &cx->err);
}

static Status read_shapes(Reader *reader, const Equation *equation, ShapeSets *sets) {
    Shape *shapes = NULL;
    TRY(add_set(reader->cx, equation, sets, &shapes));
    int count = 0;
    do {
        Shape shape = {0};
        TRY(read_shape(reader, &shape));
        if (count < equation->operand_count)
            shapes[count] = shape;
        count++;
    } while (reader_takes(reader, ';'));
    if (!reader_takes(reader, '\0'))
        return reader_fail(reader, "';'");
    if (count != equation->operand_count)
        return INVALID(reader->cx, "the equation has %d operand%s, but shape gives %d",
                       equation->operand_count, equation->operand_count == 1 ? "" : "s", count);
    return OK;
}

/* An ellipsis stands for one axis, unless the output has no place for it. */
static Status add_uniform(Ctx *cx, const Equation *equation, int64_t size, ShapeSets *sets) {
    Shape *shapes = NULL;
    TRY(add_set(cx, equation, sets, &shapes));
    for (int k = 0; k < equation->operand_count; k++) {
        const Term *term = &equation->operands[k];
        int rank = term->letters.count + (term->ellipsis >= 0 && equation->output.ellipsis >= 0);
        for (int axis = 0; axis < rank; axis++)
            TRY(shape_push(&shapes[k], size, &cx->err));
    }
    return OK;
}

static Status read_sizes(Reader *reader, const Equation *equation, ShapeSets *sets) {
    do {
        int64_t size = 0;
        TRY(read_size(reader, &size));
        TRY(add_uniform(reader->cx, equation, size, sets));
    } while (reader_takes(reader, ','));
    return reader_takes(reader, '\0') ? OK : reader_fail(reader, "','");
}

Status shape_sets_parse(Ctx *cx, const Strings *texts, const Equation *equation, ShapeSets *sets) {
    for (size_t k = 0; k < texts->count; k++) {
        Reader reader = {cx, texts->items[k], texts->items[k]};
        TRY((strchr(reader.text, '(') ? read_shapes : read_sizes)(&reader, equation, sets));
    }
    return sets->count ? OK : add_uniform(cx, equation, DEFAULT_SIZE, sets);
}

Renaming renaming_identity(const Equation *equation) {
    Renaming renaming = {.letters = equation_letters(equation)};
    for (int label = 0; label < LETTER_LABELS; label++)
        renaming.of[label] = (uint8_t)label;
    return renaming;
}

static void swap(uint8_t *a, uint8_t *b) {
    uint8_t first = *a;
    *a = *b;
    *b = first;
}

bool renaming_next(Renaming *renaming) {
    uint8_t *used[LETTER_LABELS];
    int count = 0;
    for (int label = 0; label < LETTER_LABELS; label++)
        if (renaming->letters & label_bit(label))
            used[count++] = &renaming->of[label];
    int pivot = count - 2;
    while (pivot >= 0 && *used[pivot] > *used[pivot + 1])
        pivot--;
    if (pivot < 0)
        return false;
    int successor = count - 1;
    while (*used[successor] < *used[pivot])
        successor--;
    swap(used[pivot], used[successor]);
    for (int low = pivot + 1, high = count - 1; low < high; low++, high--)
        swap(used[low], used[high]);
    return true;
}
