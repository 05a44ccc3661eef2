/* The samples in the files of one option, read when they are asked for. A sample is a file or a record of
 * one; with a batch size, or from a table, it is a range of rows instead. */
#pragma once

#include "inputs/binding.h"

/* The last value that was read for a port. Many samples may be cut from it, or share it. */
typedef struct Latest {
    const Entry *entry;
    size_t record;
    Value *value;
} Latest;

/* Records that follow each other and have the same number of rows. */
typedef struct Span {
    const Given *given;
    size_t first_record;
    int64_t first_row, rows_each;
} Span;

/* Where one port's rows lie. It has no spans if it is given whole to every sample, or not at all. */
typedef struct Rows {
    VEC(Span) spans;
    int64_t count;
} Rows;

/* A zeroed one has no samples. */
typedef struct Feed {
    Run *run;
    DataRole role;
    const Port *ports;
    int port_count;
    int count; /* of samples */
    Dataset dataset;
    GivenVec givens;
    Latest *latest; /* by port */
    Rows *rows;     /* by port; NULL unless samples are cut from rows */
    /* The first row of each sample, or else the first sample of each given; then the total. */
    VEC(int64_t) starts;
} Feed;

/* `items` are paths, or NAME=PATH. If there is a `leader`, rows are cut where its own are. Close the feed
 * even if this fails. */
MUST_USE Status feed_open(Feed *feed, Run *run, const Strings *items, DataRole role, const Port *ports,
                          int port_count, const Feed *leader);
void feed_close(Feed *feed);

typedef struct Served {
    const char *label;
    Value **values; /* by port, aligned; NULL where none was given */
    bool by_hand;   /* as in Given */
} Served;

/* One sample, in the current scope. A feed of one sample serves it for every index. */
MUST_USE Status feed_read(Feed *feed, int index, Served *served);

/* For batch.c: a port's value in one record, which may be misaligned; and that record in words. */
MUST_USE Status feed_record(Feed *feed, const Given *given, int port, size_t record, Value **value);
void given_describe(const Given *given, int port, size_t record, Text *label);

/* batch.c: finds the rows, and cuts them into samples. */
MUST_USE Status batches_cut(Feed *feed, const Feed *leader);
MUST_USE Status batch_read(Feed *feed, int index, Value **values, Text *label);
