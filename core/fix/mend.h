/* Mending a fault of logic in a draft of the candidate. */
#pragma once

#include "explain/culprit.h"
#include "fix/draft.h"

typedef enum Mend { MEND_NONE, MEND_EDIT, MEND_GRAFT } Mend;

/* Applies the culprit's edit if the model's own node can take it and `may_edit`, and otherwise grafts in the
 * baseline's region. `reason` says why if it does neither. */
MUST_USE Status culprit_mend(Draft *draft, const Culprit *culprit, bool may_edit, Mend *mend,
                             const char **reason);
