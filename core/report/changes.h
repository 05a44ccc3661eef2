/* What changed since an earlier run. The server puts it in the head of a stored report, as "changes":
 *
 *   since         that run's "id", "commit" and "passed"
 *   matched_by    "fingerprint" or "place"
 *   new, gone     the first few culprits' messages
 *   moves         the first few of [OUTPUT, METRIC, BEFORE, NOW], where the metric may be "status"
 *   counts        how many there are of those three and of "unchanged"; absent for none
 */
#pragma once

#include "report/digest.h"

/* A sentence or two, or nothing if the head has no changes. */
void changes_add_summary(Text *text, const json_t *head);

/* As digest_write. */
void changes_write_blocks(const json_t *head, void (*lay_out)(Text *text, const Block *block), Text *text);
