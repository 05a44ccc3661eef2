#include "base/parse.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

const char *number_scan(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    size_t length = (size_t)(end - text);
    return length && strspn(text, "0123456789+-.eE") >= length && isfinite(*number) ? end : NULL;
}

static int choice_find(const char *text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (strcasecmp(choices[i], text) == 0)
            return i;
    return -1;
}

Status flag_parse(const char *text, bool *flag, Error *err) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on", NULL};
    int found = choice_find(text, words);
    if (found < 0)
        return FAIL(err, ERR_INVALID, "'%.80s' is neither true nor false", text);
    *flag = found % 2;
    return OK;
}

Status choice_parse(const char *text, const char *const *choices, int *choice, Error *err) {
    int found = choice_find(text, choices);
    if (found >= 0) {
        memcpy(choice, &found, sizeof found); /* it may be an enum */
        return OK;
    }
    LOCAL_TEXT(list);
    for (int i = 0; choices[i]; i++)
        text_printf(&list, "%s%s", i ? ", " : "", choices[i]);
    return FAIL(err, ERR_INVALID, "'%.80s' is not one of %s", text, text_string(&list));
}

static Status range_check(const char *text, double number, double lowest, double highest, Error *err) {
    if (number < lowest)
        return FAIL(err, ERR_INVALID, "%.80s is below the least value, %.16g", text, lowest);
    if (number > highest)
        return FAIL(err, ERR_INVALID, "%.80s is above the greatest value, %.16g", text, highest);
    return OK;
}

Status integer_parse(const char *text, int64_t lowest, int64_t highest, int64_t *number, Error *err) {
    char *end;
    long long found = strtoll(text, &end, 10); /* saturates, which a narrower range then refuses */
    if (end == text || *end)
        return FAIL(err, ERR_INVALID, "'%.80s' is not a whole number", text);
    TRY(range_check(text, (double)found, (double)lowest, (double)highest, err));
    *number = found;
    return OK;
}

Status number_parse(const char *text, double lowest, double highest, double *number, Error *err) {
    double found = INFINITY;
    bool unbounded = isinf(highest) && choice_find(text, (const char *const[]){"inf", "infinity", NULL}) >= 0;
    const char *end = unbounded ? "" : number_scan(text, &found);
    if (!end || *end)
        return FAIL(err, ERR_INVALID, "'%.80s' is not a finite number; write it as 0.001 or 1e-3", text);
    TRY(range_check(text, found, lowest, highest, err));
    *number = found;
    return OK;
}

Status size_parse(const char *text, int64_t *bytes, Error *err) {
    static const char units[] = "KMGT";
    double size;
    const char *rest = number_scan(text, &size);
    const char *unit = rest && *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    /* A fraction of a byte would round to 0, which means no limit. */
    if (!rest || (*rest && strcasecmp(rest, "B") != 0) || (size != 0 && size < 1) || size >= 0x1p62)
        return FAIL(err, ERR_INVALID, "'%.80s' is not a size; write bytes, or as 512M or 2G", text);
    *bytes = (int64_t)size;
    return OK;
}

Status time_parse(const char *text, double *seconds, Error *err) {
    static const char units[] = "smhd";
    static const double unit_seconds[] = {1, 60, 3600, 86400};
    double count;
    const char *rest = number_scan(text, &count);
    const char *unit = !rest ? NULL : !*rest ? units : rest[1] ? NULL : strchr(units, *rest);
    if (!unit || count < 0 || count * unit_seconds[unit - units] > 4e9)
        return FAIL(err, ERR_INVALID, "'%.80s' is not a time such as 90, 10m, 12h or 30d", text);
    *seconds = count * unit_seconds[unit - units];
    return OK;
}
