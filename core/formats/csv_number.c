#include "formats/csv_number.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define TYPOGRAPHIC_MINUS "\xe2\x88\x92"

enum { LONGEST_NUMBER = 400 };

static size_t prefix_length(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

/* The length of what sets thousands apart here, if three digits follow it. */
static size_t separator_length(const char *at, Marks mark) {
    const char *separators[] = {mark == MARK_POINT ? "," : ".", " ", "'", "\xc2\xa0", "\xe2\x80\xaf"};
    for (size_t k = 0; k < COUNT_OF(separators); k++) {
        size_t length = prefix_length(at, separators[k]);
        if (length && strspn(at + length, DIGITS) == 3)
            return length;
    }
    return 0;
}

/* Writes the cell as C would, unless it has a stray mark. */
static bool cell_to_plain(const char *at, Marks mark, char *plain) {
    size_t minus = prefix_length(at, TYPOGRAPHIC_MINUS) + (*at == '-');
    if (minus)
        *plain++ = '-';
    at += minus + (*at == '+');
    size_t digits = strspn(at, DIGITS), gap;
    bool may_be_grouped = digits >= 1 && digits <= 3 && *at != '0';
    plain = mempcpy(plain, at, digits);
    for (at += digits; may_be_grouped && (gap = separator_length(at, mark)); at += gap + 3)
        plain = mempcpy(plain, at + gap, 3);
    if (*at == (mark == MARK_POINT ? '.' : ','))
        *plain++ = '.', at++;
    memcpy(plain, at, strlen(at) + 1);
    /* strtod would also take hexadecimal, and "nan(...)". */
    return !strpbrk(at, ".,xX(");
}

bool cell_number(const char *cell, Marks mark, Number *number) {
    char plain[LONGEST_NUMBER + 1], *end;
    bool truth = strcasecmp(cell, "true") == 0;
    *number = (Number){truth, truth, true};
    if (truth || strcasecmp(cell, "false") == 0)
        return true;
    if (strlen(cell) > LONGEST_NUMBER || !cell_to_plain(cell, mark, plain))
        return false;
    errno = 0;
    number->whole = strtoll(plain, &end, 10);
    number->is_whole = end != plain && !*end && !errno;
    number->real = strtod(plain, &end);
    if (!number->is_whole && number->real == trunc(number->real) && fabs(number->real) < 0x1p53)
        *number = (Number){number->real, (int64_t)number->real, true};
    return end != plain && !*end;
}

Marks cell_marks(const char *cell) {
    Number number;
    return (cell_number(cell, MARK_POINT, &number) ? MARK_POINT : MARK_NONE) |
           (cell_number(cell, MARK_COMMA, &number) ? MARK_COMMA : MARK_NONE);
}

bool cell_is_missing(const char *cell) {
    static const char *const words[] = {"", "na", "n/a", "#n/a", "<na>", "null", "none"};
    for (size_t k = 0; k < COUNT_OF(words); k++)
        if (strcasecmp(cell, words[k]) == 0)
            return true;
    return false;
}
