/* Why two models differ, as reports name it. */
#pragma once

#include <stdbool.h>

typedef enum Cause {
    CAUSE_UNKNOWN,
    CAUSE_OPERATOR,
    CAUSE_ATTRIBUTE,
    CAUSE_OPSET,
    CAUSE_WEIGHT,
    CAUSE_WIRING,
    CAUSE_OVERFLOW,
    CAUSE_UNDERFLOW,
    CAUSE_SATURATION,
    CAUSE_ROUNDING
} Cause;

static inline bool cause_is_logic(Cause cause) {
    return cause < CAUSE_OVERFLOW;
}

static inline const char *cause_name(Cause cause) {
    static const char *const names[] = {"unknown", "operator", "attribute", "opset",      "weight",
                                        "wiring",  "overflow", "underflow", "saturation", "rounding"};
    return names[cause];
}
