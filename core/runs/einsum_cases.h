/* What an einsum run is asked to cover: its sets of shapes, and the permutations of its letters. */
#pragma once

#include "einsum/equation.h"
#include "setup/options.h"

typedef VEC(const Shape *) ShapeSets; /* each has a shape for every operand, and lasts as long as the run */

/* Reads the values of "shape": sizes such as "10,20", or shapes such as "(2,3);(3,)". */
MUST_USE Status shape_sets_parse(Ctx *cx, const Strings *texts, const Equation *equation, ShapeSets *sets);

/* Maps each letter to another of the same equation. */
typedef struct Renaming {
    uint8_t of[LETTER_LABELS];
    LabelSet letters;
} Renaming;

Renaming renaming_identity(const Equation *equation);

/* Steps to the next permutation in alphabetical order. False after the last. */
bool renaming_next(Renaming *renaming);
