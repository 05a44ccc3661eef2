/* Numbers as spreadsheets write them: with a decimal point or comma, and with thousands set apart. */
#pragma once

#include "base/error.h"

/* A set of decimal marks. */
typedef enum Marks { MARK_NONE, MARK_POINT, MARK_COMMA, MARK_EITHER } Marks;

typedef struct Number {
    double real;
    int64_t whole; /* exact beyond 2^53, where `real` is not */
    bool is_whole;
} Number;

/* Reads the cell with this one mark. TRUE and FALSE are 1 and 0. */
bool cell_number(const char *cell, Marks mark, Number *number);

/* The marks with which the cell is a number. */
Marks cell_marks(const char *cell);

/* Whether the cell is empty, or one of the words for a missing value. */
bool cell_is_missing(const char *cell);
