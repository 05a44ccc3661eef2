/* Valid values for inputs that are shapes, axes and the like. */
#pragma once

#include "inputs/sizes.h"

/* How many elements such an input should have, where its declaration leaves that open; 0 for any. */
int64_t form_length(const Usage *usage);

/* Element `index` of `count`, in this sample. */
int64_t form_element(const Sizes *sizes, const Usage *usage, int64_t index, int64_t count, int sample);
