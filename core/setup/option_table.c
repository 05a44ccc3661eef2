/* Every option of a run. The order is that of the help text. */
#include <float.h>

#include "setup/options.h"

const char *const run_kind_names[] = {"compare", "check", "trace", "einsum", "fix", NULL};

enum {
    FIX = 1 << RUN_FIX,
    COMPARE = 1 << RUN_COMPARE | FIX,
    CHECK = 1 << RUN_CHECK,
    TRACE = 1 << RUN_TRACE,
    EINSUM = 1 << RUN_EINSUM,
    JUDGED = COMPARE | CHECK,
    MODELS = COMPARE | CHECK | TRACE,
    ANY = MODELS | EINSUM
};

#define OPTION(name, field, type, kinds) name, OPTION_##type, offsetof(Options, field), kinds
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define RANGE(low, high) .lowest = (low), .highest = (high)
#define LOCAL .local = true
#define MAY_BE_EMPTY .may_be_empty = true

/* JSON readers keep whole numbers exact up to here. */
#define LARGEST_INT 9007199254740991.0

// clang-format off
const OptionSpec option_specs[] = {
    {OPTION("baseline", baseline, FILE, COMPARE), NULL, "FILE",
     "the model that is taken to be right: an ONNX file, or an archive of one with its external data"},
    {OPTION("candidate", candidate, FILE, COMPARE), NULL, "FILE", "the model to judge"},
    {OPTION("model", model, FILE, CHECK | TRACE), NULL, "FILE",
     "an ONNX file, or an archive of one with its external data"},
    {OPTION("inputs", inputs, FILES, MODELS), NULL, "[NAME=]FILE",
     "input tensors (npy, npz, safetensors, pb, JSON, JSON Lines, CSV or a folder); repeat for more samples"},
    {OPTION("baseline-inputs", baseline_inputs, FILES, COMPARE), NULL, "[NAME=]FILE",
     "inputs for the baseline alone"},
    {OPTION("candidate-inputs", candidate_inputs, FILES, COMPARE), NULL, "[NAME=]FILE",
     "inputs for the candidate alone"},
    {OPTION("batch", batch, INT, MODELS), NULL, "N", "cut the files along axis 0 into samples of N rows", RANGE(1, 1e9)},
    {OPTION("expected", expected, FILES, CHECK), NULL, "[NAME=]FILE", "the outputs that the model should give"},
    {OPTION("references", references, FILES, CHECK), NULL, "[NAME=]FILE",
     "tensors from another runtime, under any names, to find among the model's results"},

    {OPTION("atol", atol, NUMBER, JUDGED), "auto", "X",
     "absolute tolerance; auto is 1e-3 of an output's largest expected magnitude, but between 1e-7 and 1e-3",
     RANGE(0, DBL_MAX), .may_be_auto = true},
    {OPTION("rtol", rtol, NUMBER, JUDGED), "1e-3", "X", "tolerance relative to the expected value",
     RANGE(0, DBL_MAX)},
    {OPTION("mismatch-share", mismatch_share, NUMBER, JUDGED), "0", "SHARE",
     "the share of an output's elements, from 0 to 1, that may lie outside the tolerance", RANGE(0, 1)},
    {OPTION("tolerance", tolerance, TEXTS, JUDGED), NULL, "OUTPUT=ATOL[,RTOL[,SHARE]]",
     "the tolerance of one output"},
    {OPTION("require", require, TEXTS, JUDGED), NULL, "REQUIREMENT",
     "pass by this instead of the tolerance: no-fault, tolerance, or [OUTPUT:]METRIC=BOUND, as top1=0.99"},
    {OPTION("labels", labels, FILES, JUDGED), NULL, "[NAME=]FILE", "the true classes, for the metric accuracy_drop"},
    {OPTION("mask", mask, TEXTS, JUDGED), NULL, "OUTPUT=INPUT",
     "the input whose zeros mark an output's padding, if not the attention mask; OUTPUT= for none"},
    {OPTION("boxes", boxes, TEXT, JUDGED), NULL, "BOXES[,SCORES[,CLASSES]]", "a detector's outputs, for the metric boxes"},
    {OPTION("box-format", box_format, CHOICE, JUDGED), "corners", NULL,
     "two corners; the centre and the size; or the first corner and the size", CHOICES("corners", "cxcywh", "xywh")},
    {OPTION("iou", iou, NUMBER, JUDGED), "0.9", "SHARE", "the overlap at which two boxes are the same", RANGE(0.01, 1)},
    {OPTION("min-score", min_score, NUMBER, JUDGED), "0", "X", "leave out boxes with a lower score; 0 keeps all",
     RANGE(0, DBL_MAX)},
    {OPTION("generate", generate, INT, COMPARE), NULL, "N",
     "continue each sample greedily for N tokens, feeding the KV cache back", RANGE(1, 100000)},
    {OPTION("post-processing", post_processing, FLAG, JUDGED), NULL, NULL,
     "clamp the judged outputs to [0, 255] first"},
    {OPTION("mode", mode, CHOICE, COMPARE & ~FIX), "execute", NULL,
     "run both models, or compare their nodes without running them", CHOICES("execute", "nodes")},
    {OPTION("align", align, CHOICE, COMPARE), "graph", NULL,
     "pair results by value and topology, or by their order alone", CHOICES("graph", "sequence")},
    {OPTION("fail-on", fail_on, CHOICE, COMPARE), "logic", NULL,
     "with logic, a proven fault fails the run even if the outputs pass", CHOICES("outputs", "logic")},
    {OPTION("accept", accept, TEXTS, COMPARE), NULL, "FINGERPRINT",
     "a proven culprit that is intended: it is still listed, and no longer fails the run"},
    {OPTION("skip-rule", skip_rule, TEXTS, COMPARE), NULL, "NAME", "leave out one rule for explaining a fault"},
    {OPTION("trace-search", trace_search, FLAG, COMPARE), NULL, NULL,
     "print the search's decisions to standard error", LOCAL},
    {OPTION("pair-input", pair_input, TEXTS, COMPARE), NULL, "BASELINE=CANDIDATE",
     "pair two inputs whose names differ"},
    {OPTION("pair-output", pair_output, TEXTS, COMPARE), NULL, "BASELINE=CANDIDATE",
     "pair two outputs whose names differ; BASELINE= leaves one out"},
    {OPTION("harm-trials", harm_trials, INT, COMPARE), "32", "N",
     "the most rounding sites whose harm is measured by experiment", RANGE(0, 10000)},

    {OPTION("best-only", best_only, FLAG, CHECK), NULL, NULL, "report only each reference's best match"},
    {OPTION("against", against, CHOICE, JUDGED), "nothing", NULL, "judge a runtime's results for this model",
     CHOICES("nothing", "onnxruntime")},
    {OPTION("ort-level", ort_level, CHOICE, JUDGED), "all", NULL, "onnxruntime's graph optimisations",
     CHOICES("none", "basic", "extended", "all")},

    {OPTION("nested", nested, FLAG, TRACE), NULL, NULL, "also list the results inside functions, If, Loop and Scan"},
    {OPTION("all", all, FLAG, TRACE), NULL, NULL, "save every result, not just the outputs"},

    {OPTION("equation", equation, TEXT, EINSUM), "abc,cd->abd", "EQUATION", "in numpy's notation", MAY_BE_EMPTY},
    {OPTION("perm", perm, FLAG, EINSUM), NULL, NULL, "time every permutation of the letters"},
    {OPTION("runtime", runtime, CHOICE, EINSUM), "native", NULL, "what runs the two forms",
     CHOICES("native", "evaluator", "onnxruntime")},
    {OPTION("number", number, INT, EINSUM), "5", "N", "calls in each timing", RANGE(1, 1e9)},
    {OPTION("repeat", repeat, INT, EINSUM), "5", "N", "timings of each form", RANGE(1, 1e6)},
    {OPTION("max-time", max_time, NUMBER, EINSUM), "0", "SECONDS",
     "time to spend on each form; 0 leaves it to number and repeat", RANGE(0, 1e6)},
    {OPTION("opset", opset, INT, EINSUM), "18", "N", "of the exported model", RANGE(13, 27)},

    {OPTION("seed", seed, INT, ANY), "0", "N", "of generated inputs and random operators", RANGE(0, LARGEST_INT)},
    {OPTION("samples", samples, INT, MODELS), NULL, "N",
     "generate this many inputs, of varied sizes and scales; without it, one, and in a compare a few probes", RANGE(1, 1000)},
    {OPTION("fill", fill, CHOICE, MODELS), "random", NULL, "the values of generated inputs",
     CHOICES("random", "ramp", "zeros", "ones")},
    {OPTION("dim", dim, TEXTS, MODELS), NULL, "NAME=N", "the size of a symbolic dimension"},
    {OPTION("range", range, TEXTS, MODELS), NULL, "INPUT=LO:HI", "the range of a generated input"},
    {OPTION("shape", shape, TEXTS, ANY), NULL, "SHAPE",
     "for a generated input, INPUT=2x3; for an einsum, one size (30), several (10,20,30) or each operand's "
     "shape ((2,3);(3,4))"},

    {OPTION("threads", threads, INT, ANY), "0", "N", "0 uses every core; results do not depend on it",
     RANGE(0, 1024)},
    {OPTION("memory-limit", memory_limit, SIZE, ANY), "0", "SIZE", "as 512M or 2G; 0 for none"},
    {OPTION("time-limit", time_limit, NUMBER, ANY), "0", "SECONDS", "0 for none", RANGE(0, 1e9)},

    {OPTION("format", format, CHOICE, ANY), "text", NULL, "of the report", .choices = format_names},
    {OPTION("column-size", column_size, INT, ANY), "60", "N", "the width of a side in the rows format",
     RANGE(1, 1000)},
    {OPTION("verbose", verbose, FLAG, ANY), NULL, NULL, "cut no list short in a text or Markdown report"},

    {OPTION("report", report, TEXTS, ANY), NULL, "FILE",
     "also write the report there, in the format that its ending names: .txt .rows .json .md .xml .csv .html",
     LOCAL},
    {OPTION("save", save, TEXT, MODELS), NULL, "FILE",
     "write a trace's outputs by name as .npz, or the value chosen with --result as .npy", LOCAL},
    {OPTION("export", export, TEXT, EINSUM), NULL, "FILE", "write the decomposition as an ONNX model", LOCAL},
    {OPTION("export-only", export_only, FLAG, EINSUM), NULL, NULL, "export without timing", LOCAL},
    {OPTION("output", output, TEXT, FIX), NULL, "FILE",
     "where to write the mended model; a name that ends in .zip gives a zip, and otherwise external data goes to FILE.data", LOCAL},
    {OPTION("one-file", one_file, FLAG, FIX), NULL, NULL, "write a zip, whatever the name, if there is external data", LOCAL},
    {OPTION("reproducer", reproducer, TEXT, COMPARE), NULL, "FOLDER",
     "write two minimal models and their inputs for each culprit; with --culprit it may name a .zip", LOCAL},
    {OPTION("culprit", culprit, INT, COMPARE), "-1", "N", "the only culprit to reproduce, from 0; -1 for all",
     RANGE(-1, 1e9), LOCAL},
    {OPTION("result", result, TEXT, MODELS), NULL, "NAME", "only compute this result, for --save", LOCAL,
     MAY_BE_EMPTY},
    {OPTION("result-path", result_path, TEXT, MODELS), NULL, "PATH",
     "the subgraph that --result lies in, as its row gives it", LOCAL, MAY_BE_EMPTY},
    {OPTION("side", side, CHOICE, MODELS), "candidate", NULL, "the model that --result belongs to",
     CHOICES("candidate", "baseline"), LOCAL},
    {OPTION("sample", sample, INT, MODELS), "0", "N", "the sample that --result is computed on, from 0",
     RANGE(0, 1e9), LOCAL},
    {NULL},
};
// clang-format on
