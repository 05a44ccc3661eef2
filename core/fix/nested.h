/* Editing a node that lies in a subgraph or a function. Its own graph gets a draft, and the graphs around
 * that are copied to hold the result. */
#pragma once

#include "fix/draft.h"

/* Edits the draft of the node's own graph, and tells whether it did. */
typedef bool NestedEdit(void *owner, Draft *inner);

/* False too if the node is not there, as after another edit to its graph. */
bool draft_edit_nested(Draft *draft, const Node *origin, NestedEdit *edit, void *owner);
