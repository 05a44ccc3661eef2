/* A run's options. One table gives the flags, the form fields, their checks and the help text. */
#pragma once

#include "base/arena.h"
#include "base/vec.h"
#include "compare/judge.h"
#include "report/render.h"

typedef enum RunKind { RUN_COMPARE, RUN_CHECK, RUN_TRACE, RUN_EINSUM, RUN_FIX } RunKind;
typedef enum Mode { MODE_EXECUTE, MODE_NODES } Mode;
typedef enum Align { ALIGN_GRAPH, ALIGN_SEQUENCE } Align;
typedef enum FailOn { FAIL_ON_OUTPUTS, FAIL_ON_LOGIC } FailOn;
typedef enum BoxFormat { BOX_CORNERS, BOX_CXCYWH, BOX_XYWH } BoxFormat;
typedef enum Fill { FILL_RANDOM, FILL_RAMP, FILL_ZEROS, FILL_ONES } Fill;
typedef enum Against { AGAINST_NOTHING, AGAINST_ONNXRUNTIME } Against;
typedef enum OrtLevel { ORT_LEVEL_NONE, ORT_LEVEL_BASIC, ORT_LEVEL_EXTENDED, ORT_LEVEL_ALL } OrtLevel;
typedef enum Runtime { RUNTIME_NATIVE, RUNTIME_EVALUATOR, RUNTIME_ONNXRUNTIME } Runtime;
typedef enum SideName { SIDE_CANDIDATE, SIDE_BASELINE } SideName;

/* In the order of RunKind, ending with NULL. */
extern const char *const run_kind_names[];

typedef VEC(const char *) Strings;

/* A field is named like its option, with _ for -. A text that was not given is NULL. */
typedef struct Options {
    Arena arena;
    RunKind kind;

    /* Files. Each of the lists' items is a path, or NAME=PATH for one tensor. */
    const char *baseline, *candidate, *model;
    Strings inputs, baseline_inputs, candidate_inputs, expected, references, labels;
    int64_t batch; /* rows in a sample; 0 if the files are not cut */

    /* Judging. */
    double atol; /* NaN for "auto"; read it through options_tolerance */
    double rtol, mismatch_share;
    Strings tolerance; /* OUTPUT=ATOL[,RTOL[,SHARE]] */
    bool post_processing;
    Mode mode;
    Align align;
    FailOn fail_on;
    Strings require;   /* as in requirement.h */
    Strings accept;    /* fingerprints of culprits */
    Strings skip_rule; /* names of explanation rules */
    bool trace_search;
    Strings pair_input, pair_output; /* BASELINE_NAME=CANDIDATE_NAME */
    int64_t harm_trials;             /* precision culprits whose harm is measured by experiment */

    /* The task. */
    Strings mask;      /* OUTPUT=INPUT, or OUTPUT= for none */
    const char *boxes; /* BOXES[,SCORES[,CLASSES]] */
    BoxFormat box_format;
    double iou, min_score;
    int64_t generate; /* tokens; 0 for none */

    /* Generated inputs. */
    int64_t seed;
    int64_t samples; /* 0 if it was not given */
    Fill fill;
    Strings dim;   /* NAME=N */
    Strings range; /* INPUT=LO:HI */
    Strings shape; /* INPUT=2x3; for einsum, the operands' sizes */

    /* check; against a runtime, compare too */
    bool best_only;
    Against against;
    OrtLevel ort_level;

    /* trace */
    bool all, nested;

    /* einsum */
    const char *equation;
    bool perm;
    int64_t opset, number, repeat;
    double max_time;
    Runtime runtime;

    /* Resources. 0 means every core, and no limit. */
    int64_t threads, memory_limit;
    double time_limit;

    /* Rendering. */
    Format format;
    int64_t column_size;
    bool verbose;
    Strings report; /* further renderings, each a file whose ending gives the format */

    /* Files to write: for the command line and the daemon's own jobs, never a form. */
    const char *output; /* fix: the model */
    bool one_file;      /* fix: with external data, that is a zip whatever its name */
    const char *save;   /* trace: an .npz */
    const char *export; /* einsum: the decomposition; "export-only" skips the timing */
    bool export_only;
    const char *reproducer; /* compare: a folder, or with `culprit` a name ending in .zip */
    int64_t culprit;        /* the only one to reproduce; -1 for all */

    /* With `result`, a run on models only recomputes that value and writes it to `save` as .npy. */
    const char *result, *result_path;
    SideName side;
    int64_t sample;

    /* No option sets this. A fix searches on one part of the samples, and verifies on another. */
    struct {
        int first, stride, most; /* all 0 for every sample */
    } part;
} Options;

static inline bool run_kind_has_pair(RunKind kind) {
    return kind == RUN_COMPARE || kind == RUN_FIX;
}

typedef enum OptionType {
    OPTION_FLAG,
    OPTION_INT,
    OPTION_SIZE,
    OPTION_NUMBER,
    OPTION_CHOICE,
    OPTION_TEXT,
    OPTION_TEXTS,
    OPTION_FILE,
    OPTION_FILES /* over HTTP, uploads */
} OptionType;

typedef struct OptionSpec {
    const char *name; /* as "memory-limit" */
    OptionType type;
    size_t offset;
    unsigned kinds;       /* bit k: it applies to RunKind k */
    const char *fallback; /* the default, as a user would write it; may be NULL */
    const char *argument; /* in the help, as "SIZE" */
    const char *help;
    const char *const *choices;
    double lowest, highest;
    bool may_be_auto;  /* a number that may be "auto", which is stored as NaN */
    bool local;        /* refused over HTTP */
    bool may_be_empty; /* elsewhere an empty text is more likely a variable that was not set */
} OptionSpec;

/* Ends with a row whose name is NULL. */
extern const OptionSpec option_specs[];

/* Accepts _ for -. NULL if there is none. */
const OptionSpec *option_find(const char *name);

/* The word for a value of an OPTION_CHOICE. */
const char *option_choice(const char *name, int choice);

/* Whether a "NAME=VALUE" has this name, which may hold '=' itself, or be NULL. */
bool setting_names(const char *setting, const char *name);

/* The defaults. Free the options even if this fails. */
MUST_USE Status options_init(Options *options, RunKind kind, Error *err);
void options_free(Options *options);

/* Parses, checks and copies one value. Refuses an unknown option, and one of another kind of run. */
MUST_USE Status options_set(Options *options, const char *name, const char *value, Error *err);

/* Whether the options are complete and agree with each other. It opens no file. */
MUST_USE Status options_check(const Options *options, Error *err);

/* With a NULL output, the run's own. */
Tolerance options_tolerance(const Options *options, const char *output);

/* Refuses a tolerance for what is neither an output nor a reference: a slip in its name would go unseen. */
MUST_USE Status options_check_tolerances(const Options *options, const Plan *plan,
                                         const Strings *reference_keys, Error *err);
