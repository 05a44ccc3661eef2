#include "inputs/forms.h"

#include "base/checked.h"

int64_t form_length(const Usage *usage) {
    switch (usage->form) {
    case FORM_AXES:
    case FORM_UNIT_AXES:
    case FORM_NEW_AXES:
        return 1;
    case FORM_EXPANDED:
    case FORM_RESHAPED:
    case FORM_RESIZED:
    case FORM_REPEATS:
        return usage->subject.rank;
    case FORM_PADS:
        return (int64_t)2 * usage->subject.rank;
    default:
        return 0;
    }
}

/* 1 outside the subject's axes, and 0 if it is not known. */
static int64_t subject_size(const Sizes *sizes, const Usage *usage, int64_t axis) {
    return axis < 0 || axis >= usage->subject.rank ? 1 : sizes_resolve(sizes, usage->subject.dims[axis]);
}

static int64_t unit_axis(const Sizes *sizes, const Usage *usage, int64_t index) {
    int axis = 0;
    while (axis < usage->subject.rank && (subject_size(sizes, usage, axis) != 1 || index-- > 0))
        axis++;
    return axis;
}

int64_t form_element(const Sizes *sizes, const Usage *usage, int64_t index, int64_t count, int sample) {
    int64_t rank = usage->subject.rank, some = 2 + (index + sample) % 3;
    int64_t size = subject_size(sizes, usage, index),
            from_end = subject_size(sizes, usage, rank - count + index);
    switch (usage->form) {
    case FORM_AXES:
        return (MAX(rank - count, 0) + index + sample) % MAX(rank, count);
    case FORM_UNIT_AXES:
        return unit_axis(sizes, usage, index);
    case FORM_NEW_AXES:
        return (index + sample) % (rank + count);
    case FORM_EXPANDED:
        return from_end == 1 ? some : MAX(from_end, 1);
    case FORM_RESHAPED: /* 0 keeps a size, and -1 takes what is left */
        return index == count - 1 ? -1 : size;
    case FORM_RESIZED:
        return MAX(size, 1) + (index >= MIN(2, count - 1) ? some : 0);
    case FORM_STARTS:
        return 0;
    case FORM_PARTS:
        return (subject_size(sizes, usage, 0) + index) / count;
    case FORM_KEYS:
    case FORM_LAST_KEY:
        return sizes->past + sizes->sequence - (usage->form == FORM_LAST_KEY);
    default:
        return some - 1;
    }
}
