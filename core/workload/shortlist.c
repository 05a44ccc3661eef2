#include "workload/shortlist.h"

#include <math.h>
#include <string.h>

void shortlist_offer(Shortlist *list, const Sample *sample, double score) {
    score = isnan(score) ? INFINITY : score;
    int place = list->count;
    while (place > 0 && list->items[place - 1].score < score)
        place--;
    if (place == SHORTLIST_LENGTH)
        return;
    list->count += list->count < SHORTLIST_LENGTH;
    Scored *item = &list->items[place];
    memmove(item + 1, item, (size_t)(list->count - 1 - place) * sizeof *item);
    *item = (Scored){sample->index, score};
    memcpy(item->label, sample->label, LABEL_SIZE);
}
