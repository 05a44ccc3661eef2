/* The rows of a digest that tell of a whole data set. Each function appends one row's cells to a Block's. */
#pragma once

#include "report/page.h"

/* The requirement, whether it is met, and what was found. */
void cells_add_requirement(Text *cells, const json_t *requirement);
bool requirement_is_unmet(const json_t *requirement);

/* An output's name, and its pooled metrics in words. */
void cells_add_pooled(Text *cells, const json_t *output);

/* Whether an output's pooled metrics say more than its judgement does. */
bool pooled_is_telling(const json_t *output);
