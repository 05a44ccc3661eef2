#include "einsum/equation.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"

LabelSet labels_set(const Labels *labels) {
    LabelSet set = 0;
    for (int k = 0; k < labels->count; k++)
        set |= label_bit(labels->of[k]);
    return set;
}

int labels_find(const Labels *labels, int label) {
    for (int k = 0; k < labels->count; k++)
        if (labels->of[k] == label)
            return k;
    return -1;
}

bool labels_equal(const Labels *a, const Labels *b) {
    return a->count == b->count && memcmp(a->of, b->of, (size_t)a->count) == 0;
}

Labels labels_within(const Labels *labels, LabelSet set) {
    Labels kept = {0};
    for (int k = 0; k < labels->count; k++) {
        if (set & label_bit(labels->of[k]))
            kept.of[kept.count++] = labels->of[k];
        set &= ~label_bit(labels->of[k]);
    }
    return kept;
}

Labels labels_join(Labels a, Labels b) {
    for (int k = 0; k < b.count && a.count < MAX_RANK; k++)
        if (labels_find(&a, b.of[k]) < 0)
            a.of[a.count++] = b.of[k];
    return a;
}

static char label_letter(int label) {
    return (char)(label < 26 ? 'A' + label : 'a' + label - 26);
}

LabelsText labels_text(const Labels *labels) {
    LabelsText out = {{0}};
    char *end = out.text;
    for (int k = 0; k < labels->count; k++) {
        int axis = labels->of[k] - LETTER_LABELS;
        if (axis >= 10)
            *end++ = '1';
        *end++ = (char)(axis < 0 ? label_letter(labels->of[k]) : '0' + axis % 10);
    }
    return out;
}

Shape einsum_shape(const Einsum *einsum, const Labels *labels) {
    Shape shape = {.rank = labels->count};
    for (int k = 0; k < labels->count; k++)
        shape.dims[k] = einsum->sizes[labels->of[k]];
    return shape;
}

double einsum_size(const Einsum *einsum, LabelSet set) {
    double size = 1;
    for (; set; set &= set - 1)
        size *= (double)einsum->sizes[__builtin_ctzll(set)];
    return size;
}

LabelSet equation_letters(const Equation *equation) {
    LabelSet set = 0;
    for (int k = 0; k < equation->operand_count; k++)
        set |= labels_set(&equation->operands[k].letters);
    return set;
}

typedef struct Parser {
    Ctx *cx;
    const char *text;
    size_t length, at;
    Equation *equation;
    Term *term; /* being read */
} Parser;

PRINTF_LIKE(2, 3) static Status parser_fail(const Parser *parser, const char *format, ...) {
    char reason[200];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    return INVALID(parser->cx, "the equation is wrong at position %zu: %s", parser->at + 1, reason);
}

static bool parser_sees(const Parser *parser, const char *token) {
    size_t length = strlen(token);
    return parser->length - parser->at >= length && memcmp(parser->text + parser->at, token, length) == 0;
}

static Status parse_letter(Parser *parser, char letter) {
    int label = letter <= 'Z' ? letter - 'A' : letter - 'a' + 26;
    Labels *letters = &parser->term->letters;
    if (parser->term == &parser->equation->output) {
        if (labels_find(letters, label) >= 0)
            return parser_fail(parser, "the output repeats '%c'", letter);
        if (!(equation_letters(parser->equation) & label_bit(label)))
            return parser_fail(parser, "the output's '%c' is in no operand", letter);
    }
    if (letters->count == MAX_RANK)
        return parser_fail(parser, "a tensor may have at most %d axes", MAX_RANK);
    letters->of[letters->count++] = (uint8_t)label;
    return OK;
}

static Status parse_ellipsis(Parser *parser) {
    if (!parser_sees(parser, "..."))
        return parser_fail(parser, "a '.' must be part of '...'");
    if (parser->term->ellipsis >= 0)
        return parser_fail(parser, "a term may have only one '...'");
    parser->term->ellipsis = parser->term->letters.count;
    parser->at += 2;
    return OK;
}

static Status parse_comma(Parser *parser) {
    Equation *equation = parser->equation;
    if (!equation->implicit)
        return parser_fail(parser, "there can be only one output, so no ',' after '->'");
    if (equation->operand_count == MOST_OPERANDS)
        return parser_fail(parser, "there may be at most %d operands", MOST_OPERANDS);
    parser->term = &equation->operands[equation->operand_count++];
    *parser->term = (Term){.ellipsis = -1};
    return OK;
}

static Status parse_arrow(Parser *parser) {
    if (!parser_sees(parser, "->"))
        return parser_fail(parser, "'%c' must be part of '->'", parser->text[parser->at]);
    if (!parser->equation->implicit)
        return parser_fail(parser, "there can be only one '->'");
    parser->equation->implicit = false;
    parser->term = &parser->equation->output;
    parser->at++;
    return OK;
}

static Status parse_token(Parser *parser) {
    char c = parser->text[parser->at];
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'))
        return parse_letter(parser, c);
    if (c == '.')
        return parse_ellipsis(parser);
    if (c == ',')
        return parse_comma(parser);
    if (c == '-' || c == '>')
        return parse_arrow(parser);
    if (c > ' ' && c <= '~')
        return parser_fail(parser, "'%c' is not a letter, ',', '...' or '->'", c);
    return c == ' ' ? OK : parser_fail(parser, "byte 0x%02x is not a letter from a to z", (unsigned char)c);
}

/* The ellipsis, then in alphabetical order the letters that occur once. */
static Status imply_output(Ctx *cx, Equation *equation) {
    LabelSet seen = 0, repeated = 0;
    for (int k = 0; k < equation->operand_count; k++) {
        const Term *term = &equation->operands[k];
        for (int axis = 0; axis < term->letters.count; axis++) {
            repeated |= seen & label_bit(term->letters.of[axis]);
            seen |= label_bit(term->letters.of[axis]);
        }
        if (term->ellipsis >= 0)
            equation->output.ellipsis = 0;
    }
    Labels *letters = &equation->output.letters;
    for (LabelSet rest = seen & ~repeated; rest; rest &= rest - 1) {
        if (letters->count == MAX_RANK)
            return UNSUPPORTED(cx, "the equation's output has more than %d axes", MAX_RANK);
        letters->of[letters->count++] = (uint8_t)__builtin_ctzll(rest);
    }
    return OK;
}

Status equation_parse(Ctx *cx, const char *text, size_t length, Equation *equation) {
    *equation = (Equation){.output.ellipsis = -1, .implicit = true};
    NEED(cx, equation->operands = ctx_scratch(cx, MIN(length + 1, (size_t)MOST_OPERANDS), sizeof(Term)));
    Parser parser = {cx, text, length, .equation = equation};
    TRY(parse_comma(&parser));
    for (; parser.at < length; parser.at++)
        TRY(parse_token(&parser));
    return equation->implicit ? imply_output(cx, equation) : OK;
}

static void term_describe(const Term *term, const uint8_t *renaming, Text *text) {
    for (int k = 0; k <= term->letters.count; k++) {
        if (k == term->ellipsis)
            text_add(text, "...");
        if (k < term->letters.count)
            text_printf(text, "%c", label_letter(renaming[term->letters.of[k]]));
    }
}

void equation_describe(const Equation *equation, const uint8_t *renaming, Text *text) {
    for (int k = 0; k < equation->operand_count; k++) {
        text_add(text, k ? "," : "");
        term_describe(&equation->operands[k], renaming, text);
    }
    text_add(text, "->");
    term_describe(&equation->output, renaming, text);
}

/* The term with the last `axes` of the ellipsis's `widest` in its place. */
static Labels term_labels(const Term *term, int axes, int widest) {
    Labels labels = {0};
    for (int k = 0; k <= term->letters.count; k++) {
        for (int axis = widest - axes; k == term->ellipsis && axis < widest; axis++)
            labels.of[labels.count++] = (uint8_t)(LETTER_LABELS + axis);
        if (k < term->letters.count)
            labels.of[labels.count++] = term->letters.of[k];
    }
    return labels;
}

static Status widest_ellipsis(Ctx *cx, const Equation *equation, const Shape *shapes, int *widest) {
    *widest = 0;
    for (int k = 0; k < equation->operand_count; k++) {
        const Term *term = &equation->operands[k];
        int spare = shapes[k].rank - term->letters.count;
        if (spare < 0 || (spare > 0 && term->ellipsis < 0))
            return INVALID(cx, "operand %d has shape %s, but the equation names %d of its axes ('%s')", k,
                           shape_text(&shapes[k]).text, term->letters.count,
                           labels_text(&term->letters).text);
        *widest = MAX(*widest, spare);
    }
    if (*widest > 0 && equation->output.ellipsis < 0)
        return INVALID(cx, "the operands have axes under '...', so the equation's output needs '...' too");
    if (*widest + equation->output.letters.count > MAX_RANK)
        return UNSUPPORTED(cx, "the equation's output has more than %d axes", MAX_RANK);
    return OK;
}

static Status bind_axis(Ctx *cx, Einsum *einsum, int operand, int axis) {
    const Labels *labels = &einsum->operands[operand];
    const Shape *shape = &einsum->shapes[operand];
    int label = labels->of[axis];
    int64_t dim = shape->dims[axis], before = einsum->sizes[label];
    LabelsText name =
        label < LETTER_LABELS ? labels_text(&(Labels){1, {(uint8_t)label}}) : (LabelsText){"..."};
    if (!dim_compatible(dim, shape->dims[labels_find(labels, label)]))
        return INVALID(cx, "operand %d repeats '%s' on axes of different sizes: its shape is %s", operand,
                       name.text, shape_text(shape).text);
    Shape both;
    if (shape_broadcast(SHAPE(before), SHAPE(dim), &both, &cx->err) != OK)
        return INVALID(cx, "'%s' has size %lld in operand %d, of shape %s, but %lld before", name.text,
                       (long long)dim, operand, shape_text(shape).text, (long long)before);
    einsum->sizes[label] = both.dims[0];
    return OK;
}

Status equation_bind(Ctx *cx, const Equation *equation, const Shape *shapes, int count, Einsum *einsum) {
    if (count != equation->operand_count)
        return INVALID(cx, "the equation has %d operand%s, but %d %s given", equation->operand_count,
                       equation->operand_count == 1 ? "" : "s", count, count == 1 ? "is" : "are");
    int widest = 0;
    TRY(widest_ellipsis(cx, equation, shapes, &widest));
    *einsum = (Einsum){.shapes = shapes, .operand_count = count};
    NEED(cx, einsum->operands = ctx_scratch(cx, (size_t)count, sizeof(Labels)));
    for (int label = 0; label < LABEL_COUNT; label++)
        einsum->sizes[label] = 1;
    for (int k = 0; k < count; k++) {
        const Term *term = &equation->operands[k];
        einsum->operands[k] = term_labels(term, shapes[k].rank - term->letters.count, widest);
        for (int axis = 0; axis < shapes[k].rank; axis++)
            TRY(bind_axis(cx, einsum, k, axis));
    }
    einsum->output = term_labels(&equation->output, widest, widest);
    return OK;
}
