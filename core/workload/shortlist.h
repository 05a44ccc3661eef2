/* The few samples with the highest scores, out of any number. */
#pragma once

#include "inputs/samples.h"

enum { SHORTLIST_LENGTH = 3 };

typedef struct Scored {
    int sample;
    double score;
    char label[LABEL_SIZE];
} Scored;

/* Highest first. Among equal scores the earlier sample stays. A zeroed one is empty. */
typedef struct Shortlist {
    Scored items[SHORTLIST_LENGTH];
    int count;
} Shortlist;

/* NaN counts as infinity. */
void shortlist_offer(Shortlist *list, const Sample *sample, double score);
