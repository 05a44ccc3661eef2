/* Curing a loss of precision: ranks the sites, and builds and runs each model that fix/choose.h wants tried.
 * That is on half of the samples; the other half is left for the final comparison. */
#include <math.h>

#include "eval/stepper.h"
#include "fix/choose.h"
#include "runs/fix.h"

enum { MOST_SEARCHED = 16, PARTS_OF_A_BATCH = 8, MOST_TRIES = 300, MOST_RANKED = 1000 };

/* The search leaves a share of each bound unused, since the samples that it has not seen may be worse: the
 * first share always, and the second over the root of the number of its rows. After a search on 8 rows,
 * trained models came out 5% to 26% worse on others. */
#define MARGIN 0.05
#define MARGIN_OF_FEW 0.5

/* Multiply-adds that measuring harm, and the spare tries, may spend. */
#define RANKING_BUDGET 3e10
#define TRYING_BUDGET 3e10

typedef struct Search {
    Fix *fix;
    Ctx *cx;
    Options options;
    Patient patient;
    Comparison comparison;
    VEC(Value *) outputs[2]; /* the two models', for one sample after another */
    Cures cures;
    bool *off;
    const Plan *tried;
    int next; /* sample, in a try */
    int samples;
    int64_t rows; /* in them */
    int tries;
} Search;

static void search_close(Search *search) {
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        VEC_EACH (value, &search->outputs[side])
            value_release(*value);
        vec_free(&search->outputs[side]);
    }
    vec_free(&search->cures);
    patient_close(&search->patient);
}

typedef struct Trying {
    Run run;
    Workload workload;
} Trying;

static void trying_close(Trying *trying) {
    workload_close(&trying->workload);
    report_close(&trying->run.report);
}

static Status trying_open(Trying *trying, const Fix *fix, const Options *options, const Plan *candidate) {
    TRY(fix_subrun(fix, options, &trying->run));
    trying->run.progress = (Progress){0};
    return workload_open(&trying->workload, &trying->run, fix->baseline, candidate);
}

/* The rows of a sample, if the models take any number of them; else 0. */
static int64_t rows_of(const Plan *plan, Value *const *inputs) {
    for (int k = 0; k < plan->input_count; k++) {
        const Type *type = plan->slots[plan->inputs[k]].type;
        if (!type || type->kind != VALUE_TENSOR || type->shape.rank < 1 || dim_known(type->shape.dims[0]) ||
            inputs[k]->shape.dims[0] != inputs[0]->shape.dims[0])
            return 0;
    }
    return plan->input_count ? inputs[0]->shape.dims[0] : 0;
}

/* Even samples are for the search, and odd ones for the final comparison. A single batch is cut for that. */
static Status split_samples(Search *search) {
    CTX_SCOPE(search->cx);
    Fix *fix = search->fix;
    CLEANUP(trying_close) Trying trying = {0};
    Sample sample;
    TRY(trying_open(&trying, fix, &fix->options, fix->mended));
    TRY(workload_read(&trying.workload, 0, &sample));
    int64_t count = trying.workload.samples.count,
            rows = MIN(rows_of(fix->baseline, sample.baseline), rows_of(fix->mended, sample.candidate));
    if (count == 1 && rows > 1 && !fix->options.batch && !fix->options.generate) {
        fix->options.batch = MAX(1, rows / PARTS_OF_A_BATCH);
        count = (rows + fix->options.batch - 1) / fix->options.batch;
    }
    search->options = fix->options;
    search->rows =
        MIN(count / 2, (int64_t)MOST_SEARCHED) * MAX(1, fix->options.batch ? fix->options.batch : rows);
    fix->held_out = count > 1;
    if (count > 1) {
        search->options.part.stride = 2 * (int)MAX(1, count / 2 / MOST_SEARCHED),
        search->options.part.most = MOST_SEARCHED;
        fix->options.part.first = 1, fix->options.part.stride = 2;
    }
    return OK;
}

static Status tighten(Search *search) {
    Ctx *cx = search->cx;
    double margin = MARGIN + MARGIN_OF_FEW / sqrt((double)MAX(4, search->rows));
    Strings *texts = &search->options.require;
    NEED(cx, texts->items = (const char **)CTX_COPY(cx, texts));
    VEC_EACH (text, texts) {
        Requirement requirement;
        TRY(requirement_parse(*text, &requirement, &cx->err));
        const MetricSpec *spec = &metric_specs[requirement.metric];
        double bound = requirement.bound;
        if (requirement.kind != REQUIRE_METRIC || !search->fix->held_out ||
            requirement.metric == METRIC_SAME_TOKENS || requirement.metric <= METRIC_FAILING)
            continue;
        bound = requirement.metric == METRIC_PSNR ? bound - 20 * log10(1 - margin)
                : spec->higher_is_better          ? bound + margin * (spec->highest - bound)
                                                  : bound - margin * fabs(bound);
        NEED(cx, *text = ctx_printf(cx, "%.*s=%.9g", (int)(strrchr(*text, '=') - *text), *text, bound));
    }
    return OK;
}

/* Runs both models and their twins. The first sample ranks the sites. */
typedef struct Surveying {
    Search *search;
    const Workload *workload;
    Losses *losses; /* NULL if only the arithmetic is to be counted */
} Surveying;

static double multiply_adds(const Patient *patient) {
    double count = 1;
    for (int index = 0; index < patient->twin->plan->step_count; index++)
        count += patient->multiply_adds[index];
    return count;
}

static Status rank(const Surveying *surveying, const Execution *execution) {
    const Comparison *comparison = execution->comparison;
    const Patient *patient = &surveying->search->patient;
    bool *counted = CTX_NEW(patient->cx, bool, (size_t)patient->twin->plan->output_count + 1);
    NEED(patient->cx, counted);
    for (int k = 0; k < surveying->workload->output_count; k++)
        if (comparison->output_pairs[k] >= 0)
            counted[comparison->output_pairs[k]] = !surveying->workload->outputs[k].cache;
    int trials = MAX(comparison->harm_trials, (int)MIN(MOST_RANKED, RANKING_BUDGET / multiply_adds(patient)));
    HarmSetup setup = {
        patient->cx,     CANDIDATE, patient->twin, patient->topology, execution->exact[CANDIDATE], counted,
        execution->mask, trials,    trials,        comparison->tell,  comparison->listener};
    for (int k = 0; k < patient->twin->site_count; k++)
        TRY(balance_measure(patient, execution->exact[CANDIDATE], &patient->twin->sites[k],
                            &patient->observed[k].balance_gain));
    return harm_rank(&setup, surveying->losses);
}

static Status survey_sample(void *owner, const Sample *sample, Trial *trial) {
    const Surveying *surveying = owner;
    Search *search = surveying->search;
    LOCAL_EXECUTION(execution);
    TRY(execution_open(&execution, &search->comparison,
                       (Value *const *[]){sample->baseline, sample->candidate}, PURPOSE_VALUES));
    TRY(execution_run(&execution, BASELINE, trial->expected));
    trial->has_expected = true;
    TRY(execution_run(&execution, CANDIDATE, trial->got));
    if (sample->kind != SAMPLE_JUDGED)
        return OK;
    TRY(patient_survey(&search->patient, &execution));
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        Value **outputs = side == BASELINE ? trial->expected : trial->got;
        for (int k = 0; k < search->comparison.models[side]->output_count; k++) {
            TRY(vec_push(&search->outputs[side], outputs[k], &search->cx->err));
            value_retain(outputs[k]);
        }
    }
    return search->samples++ || !surveying->losses ? OK : rank(surveying, &execution);
}

static Status survey(Search *search, Losses *losses) {
    Fix *fix = search->fix;
    CLEANUP(trying_close) Trying trying = {0};
    TRY(trying_open(&trying, fix, &search->options, fix->mended));
    TRY(comparison_for(fix->run, fix->baseline, fix->mended, &search->comparison));
    search->comparison.input_pairs = trying.workload.samples.input_pairs;
    search->comparison.output_pairs = trying.workload.output_pairs;
    trying.workload.samples.probes = 0;
    return workload_run(&trying.workload, survey_sample, &(Surveying){search, &trying.workload, losses});
}

/* What the survey has computed is not computed again. */
static Status side_outputs(const Search *search, int side, const Plan *plan, const Sample *sample,
                           Value **outputs) {
    if (sample->kind != SAMPLE_JUDGED || plan != search->comparison.models[side])
        return plan_run(search->cx, plan, side == BASELINE ? sample->baseline : sample->candidate, outputs);
    for (int k = 0; k < plan->output_count; k++)
        outputs[k] = search->outputs[side].items[search->next * plan->output_count + k];
    return OK;
}

static Status try_sample(void *owner, const Sample *sample, Trial *trial) {
    Search *search = owner;
    TRY(side_outputs(search, BASELINE, search->fix->baseline, sample, trial->expected));
    trial->has_expected = true;
    TRY(side_outputs(search, CANDIDATE, search->tried, sample, trial->got));
    search->next += sample->kind == SAMPLE_JUDGED;
    return OK;
}

/* A figure of a metric as one that grows in proportion to the error. */
static double as_error(Metric metric, double value) {
    const MetricSpec *spec = &metric_specs[metric];
    if (metric == METRIC_PSNR)
        return pow(10, -value / 20);
    value = spec->higher_is_better ? spec->highest - value : value;
    return metric == METRIC_KL || metric == METRIC_COSINE ? sqrt(value) : value;
}

static void measure_error(const Workload *workload, Tried *tried) {
    for (const Judged *output = workload->outputs; output < workload->outputs + workload->output_count;
         output++) {
        if (output->compared && !output->cache)
            tried->error = fmax(tried->error,
                                output->new_non_finite ? INFINITY : pooled_value(&output->pooled, METRIC_L2));
        for (const Requirement *one = workload->requirements;
             one < workload->requirements + workload->requirement_count; one++)
            if (one->kind == REQUIRE_METRIC && one->metric != METRIC_SAME_TOKENS &&
                requirement_covers(one, output) && output_has_metric(workload, output, one->metric))
                tried->excess =
                    fmax(tried->excess, as_error(one->metric, pooled_value(&output->pooled, one->metric)) /
                                            as_error(one->metric, one->bound));
    }
}

static Status try_plan(Search *search, const Plan *plan, Tried *tried) {
    CLEANUP(trying_close) Trying trying = {0};
    LOCAL_TEXT(unused);
    *tried = (Tried){.excess = NAN, .plan = plan};
    TRY(trying_open(&trying, search->fix, &search->options, search->tried = plan));
    search->next = 0, trying.workload.samples.probes = 0;
    TRY(workload_run(&trying.workload, try_sample, search));
    measure_error(&trying.workload, tried);
    return workload_gate(&trying.workload, (Facts){0}, &unused, &tried->met);
}

/* `chosen` is NULL for no cures. */
static Status note_point(const Search *search, const bool *chosen, const Tried *tried) {
    json_int_t count = 0;
    for (size_t k = 0; chosen && k < search->cures.count; k++)
        count += chosen[k];
    json_t *curve = search->fix->curve;
    json_t *point = json_pack("{s:I,s:I,s:f,s:o,s:b}", "edits", count, "weight_bytes",
                              (json_int_t)model_weight_bytes(tried->plan->model), "low_precision_share",
                              patient_low_share(&search->patient, search->off), "l2",
                              json_double(tried->error), "met", tried->met);
    size_t place = 0;
    while (place < json_array_size(curve) &&
           json_integer_value(json_object_get(json_array_get(curve, place), "edits")) <= count)
        place++;
    if (place && json_equal(point, json_array_get(curve, place - 1)))
        return json_decref(point), OK;
    return json_array_insert_new(curve, place, point) ? FAIL_MEMORY(&search->cx->err) : OK;
}

static Status judge_cures(void *owner, const bool *chosen, bool on_curve, Tried *tried) {
    Search *search = owner;
    const Model *model;
    const Plan *plan;
    run_tell(search->fix->run, on_curve ? "curing" : "pruning", 1 - 1 / (1 + search->tries++ / 16.0));
    TRY(cures_apply(&search->patient, &search->cures, chosen, search->off, &model));
    TRY(plan_build(search->cx, model, 0, &plan));
    TRY(try_plan(search, plan, tried));
    return on_curve ? note_point(search, chosen, tried) : OK;
}

/* A converter takes nodes, by the names that they have in the baseline. */
static Status exclude(Search *search, int slot) {
    const Twins *twins = search->comparison.twins;
    int peer = slot >= 0 && &twins->sides[CANDIDATE] == search->patient.twin
                   ? pairing_peer(&twins->pairing, slot)
                   : -1;
    const Step *step = peer >= 0 ? slot_step(twins->sides[BASELINE].plan, peer) : NULL;
    const char *name = step ? twin_source(&twins->sides[BASELINE], step)->node->name : "";
    VEC_EACH (known, &search->fix->excluded)
        if (strcmp(*known, name) == 0)
            return OK;
    return *name ? vec_push(&search->fix->excluded, name, &search->cx->err) : OK;
}

static Status note_cure(Search *search, const Cure *cure) {
    static const char *const kinds[] = {"range", "channels", "balance", "bits", "float32"};
    const Patient *patient = &search->patient;
    const Site *site = cure->site;
    CLEANUP(vec_free) IntVec slots = {0};
    LOCAL_TEXT(words);
    cure_describe(patient, cure, &words);
    TRY(text_status(&words, &search->cx->err));
    search->fix->converter_argument = site->grid == GRID_FLOAT ? "node_block_list" : "nodes_to_exclude";
    TRY(site_neighbours(patient->twin, patient->topology, site, &slots, &search->cx->err));
    VEC_EACH (slot, &slots)
        TRY(exclude(search, *slot));
    return json_push(search->fix->edits,
                     json_pack("{s:s,s:o,s:o}", "kind", kinds[cure->remedy], "message",
                               json_text(text_string(&words)), "site",
                               json_text(patient->twin->model->slots[site->name].name)),
                     &search->cx->err);
}

static Status cure(Search *search) {
    Fix *fix = search->fix;
    CLEANUP(vec_free) Losses losses = {0};
    Choice choice = {search->cx, &search->cures, .judge = judge_cures, .owner = search};
    const Model *unused;
    TRY(split_samples(search));
    TRY(survey(search, &losses));
    TRY(tighten(search));
    TRY(cures_list(&search->patient, &losses, &search->cures));
    NEED(search->cx, search->off = CTX_NEW(search->cx, bool, (size_t)search->patient.twin->site_count + 1));
    TRY(try_plan(search, fix->mended, &choice.best));
    TRY(note_point(search, NULL, &choice.best));
    choice.spare_tries =
        (int)MIN(MOST_TRIES, TRYING_BUDGET / multiply_adds(&search->patient) / search->samples);
    TRY(cures_choose(&choice));
    if (!choice.best.met)
        fix->shortfall =
            search->cures.count
                ? "The requirements are out of reach, so it is the most accurate model that was found."
                : "No rounding site of the main graph can be switched off.";
    TRY(cures_apply(&search->patient, &search->cures, choice.chosen, search->off, &unused));
    TRY(note_point(search, choice.chosen, &choice.best));
    fix->mended = choice.best.plan;
    VEC_EACH (one, &search->cures)
        if (choice.chosen[one - search->cures.items] &&
            (one->remedy == REMEDY_FLOAT32 || !search->off[one->site - search->patient.twin->sites]))
            TRY(note_cure(search, one));
    return OK;
}

/* One sample shows how much of the arithmetic is in low precision. A model that cannot run has none. */
static Status low_share_of(const Fix *fix, const Plan *plan, double *share) {
    Fix own = *fix;
    CLEANUP(search_close) Search search = {&own, fix->run->cx, fix->options, {fix->run->cx}};
    own.mended = plan, search.options.part.most = 1;
    Status status = survey(&search, NULL);
    *share = search.patient.observed ? patient_low_share(&search.patient, NULL) : 0;
    return status_is_refusal(status) ? OK : status;
}

Status fix_precision(Fix *fix, bool needed) {
    CLEANUP(search_close) Search search = {fix, fix->run->cx, fix->options, {fix->run->cx}};
    bool mended = fix->mended != fix->original;
    TRY(needed ? cure(&search) : low_share_of(fix, fix->mended, &fix->low_share[1]));
    if (needed)
        fix->low_share[1] = patient_low_share(&search.patient, search.off);
    fix->low_share[0] = needed ? patient_low_share(&search.patient, NULL) : fix->low_share[1];
    return mended ? low_share_of(fix, fix->original, &fix->low_share[0]) : OK;
}
