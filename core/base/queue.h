/* Numbers waiting their turn, lowest first. */
#pragma once

#include "base/vec.h"

MUST_USE Status queue_push(IntVec *queue, int item, Error *err);

/* Removes the lowest item, with any repeats of it. The queue must not be empty. */
int queue_pop(IntVec *queue);
