/* Einsum equations in numpy's notation, and their binding to the operands' shapes. */
#pragma once

#include "base/text.h"
#include "tensor/value.h"

/* A label names an axis: A to Z, then a to z (the order of an implicit output), then the axes that an
 * ellipsis stands for. */
enum { LETTER_LABELS = 52, LABEL_COUNT = LETTER_LABELS + MAX_RANK, MOST_OPERANDS = 256 };

typedef uint64_t LabelSet;

typedef struct Labels {
    int count;
    uint8_t of[MAX_RANK];
} Labels;

typedef struct Term {
    Labels letters;
    int ellipsis; /* the number of letters before it; -1 if there is none */
} Term;

typedef struct Equation {
    Term *operands;
    int operand_count;
    Term output;
    bool implicit; /* the output was not written */
} Equation;

/* An equation on given shapes. */
typedef struct Einsum {
    Labels *operands; /* a label for each axis, whose size is the label's or else 1 */
    const Shape *shapes;
    int operand_count;
    Labels output;
    int64_t sizes[LABEL_COUNT]; /* may be symbolic */
} Einsum;

/* Both results last until the current scope ends. An error gives the position, counted from 1. */
MUST_USE Status equation_parse(Ctx *cx, const char *text, size_t length, Equation *equation);
MUST_USE Status equation_bind(Ctx *cx, const Equation *equation, const Shape *shapes, int count,
                              Einsum *einsum);

LabelSet equation_letters(const Equation *equation);

/* Writes the equation with its output, and label `renaming[k]` in place of each letter k. */
void equation_describe(const Equation *equation, const uint8_t *renaming, Text *text);

/* Letters, with a digit for each axis of an ellipsis. */
typedef struct LabelsText {
    char text[2 * MAX_RANK + 1];
} LabelsText;
LabelsText labels_text(const Labels *labels);

static inline LabelSet label_bit(int label) {
    return (LabelSet)1 << label;
}

LabelSet labels_set(const Labels *labels);
int labels_find(const Labels *labels, int label); /* -1 if absent */
bool labels_equal(const Labels *a, const Labels *b);

/* Those in the set, in their order, each once. */
Labels labels_within(const Labels *labels, LabelSet set);

/* `a`, then those of `b` that it lacks. Together they must be at most MAX_RANK. */
Labels labels_join(Labels a, Labels b);

Shape einsum_shape(const Einsum *einsum, const Labels *labels);

/* The product of the labels' sizes, which must be known. */
double einsum_size(const Einsum *einsum, LabelSet set);
