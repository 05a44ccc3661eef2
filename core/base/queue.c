/* A binary heap. */
#include "base/queue.h"

Status queue_push(IntVec *queue, int item, Error *err) {
    TRY(vec_push(queue, item, err));
    size_t at = queue->count - 1;
    for (; at && queue->items[(at - 1) / 2] > item; at = (at - 1) / 2)
        queue->items[at] = queue->items[(at - 1) / 2];
    queue->items[at] = item;
    return OK;
}

static void remove_lowest(IntVec *queue) {
    int *items = queue->items, last = items[--queue->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < queue->count; at = child) {
        child += child + 1 < queue->count && items[child + 1] < items[child];
        if (last <= items[child])
            break;
        items[at] = items[child];
    }
    items[at] = last;
}

int queue_pop(IntVec *queue) {
    int lowest = queue->items[0];
    while (queue->count && queue->items[0] == lowest)
        remove_lowest(queue);
    return lowest;
}
