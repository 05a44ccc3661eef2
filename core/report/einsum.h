/* An einsum run's part of the report. docs/einsum.md describes the fields. */
#pragma once

#include "einsum/decompose.h"
#include "report/report.h"

/* An entry of "plans". */
json_t *decomposition_json(const Decomposition *plan);
json_t *einsum_shapes_json(const Einsum *einsum);

/* One sentence on which form is faster. The timings come in pairs, the direct form first. */
void timings_conclude(const json_t *timings, Text *text);

/* The head's plans and timings as plain text. */
void text_add_einsum(Text *text, const json_t *head);
