/* Pairing two models' inputs and outputs: as the user says, then by name, then by position. */
#include "inputs/inlets.h"

#include <string.h>

#include "inputs/samples.h"

typedef struct Pairer {
    Run *run;
    DataRole role;
    const char *noun;
    const Port *ports[SIDES];
    int counts[SIDES];
    int *partners[SIDES];
} Pairer;

Port *plan_ports(Ctx *cx, const Plan *plan, DataRole role) {
    static const Type undeclared = {.shape.rank = RANK_UNKNOWN};
    int count = role == DATA_INPUTS ? plan->input_count : plan->output_count;
    Port *ports = CTX_NEW(cx, Port, (size_t)count);
    for (int i = 0; ports && i < count; i++) {
        const Slot *slot = role == DATA_INPUTS ? &plan->slots[plan->inputs[i]] : NULL;
        ports[i] = slot ? (Port){slot->name, NULL, slot->type ? slot->type : &undeclared}
                        : (Port){plan->outputs[i].info->name, NULL, &plan->outputs[i].info->type};
    }
    return ports;
}

static void pair_up(const Pairer *pairer, int baseline, int candidate) {
    if (baseline >= 0)
        pairer->partners[BASELINE][baseline] = candidate >= 0 ? candidate : KEPT_APART;
    if (candidate >= 0)
        pairer->partners[CANDIDATE][candidate] = baseline >= 0 ? baseline : KEPT_APART;
}

/* An empty name gives -1. */
static Status port_find(const Pairer *pairer, int side, const char *name, size_t length, int *port) {
    Ctx *cx = pairer->run->cx;
    for (*port = pairer->counts[side] - 1; *port >= 0; (*port)--) {
        const char *own = pairer->ports[side][*port].name;
        if (strlen(own) != length || strncmp(own, name, length) != 0)
            continue;
        if (pairer->partners[side][*port] != UNPAIRED)
            return INVALID(cx, "pair-%s names '%s' twice", pairer->noun, own);
        return OK;
    }
    return length == 0
               ? OK
               : INVALID(cx, "pair-%s: the %s has no %s '%.*s'", pairer->noun,
                         side == BASELINE ? "baseline" : "candidate", pairer->noun, (int)length, name);
}

static Status pair_as_told(const Pairer *pairer, const char *wish) {
    const char *separator = strchr(wish, '=');
    if (!separator)
        return INVALID(pairer->run->cx, "pair-%s takes BASELINE_NAME=CANDIDATE_NAME, not '%s'", pairer->noun,
                       wish);
    int baseline, candidate;
    TRY(port_find(pairer, BASELINE, wish, (size_t)(separator - wish), &baseline));
    TRY(port_find(pairer, CANDIDATE, separator + 1, strlen(separator + 1), &candidate));
    pair_up(pairer, baseline, candidate);
    return OK;
}

static Status pair_by_name(const Pairer *pairer) {
    Error *err = &pairer->run->cx->err;
    LOCAL_TABLE(names);
    for (int c = pairer->counts[CANDIDATE]; c-- > 0;)
        TRY(table_set_name(&names, pairer->ports[CANDIDATE][c].name, c, err));
    bool reordered = false;
    for (int b = 0, last = -1; b < pairer->counts[BASELINE]; b++) {
        int c = table_get_name(&names, pairer->ports[BASELINE][b].name);
        if (c < 0 || pairer->partners[BASELINE][b] != UNPAIRED || pairer->partners[CANDIDATE][c] != UNPAIRED)
            continue;
        pair_up(pairer, b, c);
        reordered |= c < last;
        last = c;
    }
    if (!reordered)
        return OK;
    return report_warn(&pairer->run->report, err,
                       "The models order their %ss differently; they were paired by name.", pairer->noun);
}

/* Two inputs can be a pair only if one value can feed both. */
static bool may_pair(const Pairer *pairer, int baseline, int candidate) {
    const Type *a = pairer->ports[BASELINE][baseline].type, *b = pairer->ports[CANDIDATE][candidate].type;
    bool ranks =
        a->shape.rank == b->shape.rank || a->shape.rank == RANK_UNKNOWN || b->shape.rank == RANK_UNKNOWN;
    return pairer->role == DATA_OUTPUTS ||
           (a->kind == b->kind && ranks && dtypes_convertible(a->dtype, b->dtype));
}

static Status pair_by_position(const Pairer *pairer) {
    for (int b = 0, c = 0; b < pairer->counts[BASELINE]; b++) {
        while (c < pairer->counts[CANDIDATE] && pairer->partners[CANDIDATE][c] != UNPAIRED)
            c++;
        if (c == pairer->counts[CANDIDATE] || pairer->partners[BASELINE][b] != UNPAIRED ||
            !may_pair(pairer, b, c))
            continue;
        pair_up(pairer, b, c);
        TRY(report_warn(&pairer->run->report, &pairer->run->cx->err,
                        "The baseline's %s '%s' was paired with the candidate's '%s' by position; pair-%s "
                        "overrides that.",
                        pairer->noun, pairer->ports[BASELINE][b].name, pairer->ports[CANDIDATE][c].name,
                        pairer->noun));
    }
    return OK;
}

static Status pairer_run(Pairer *pairer, Run *run, DataRole role, const Plan *const *plans) {
    Ctx *cx = run->cx;
    *pairer = (Pairer){run, role, role == DATA_INPUTS ? "input" : "output"};
    for (int side = 0; side < SIDES; side++) {
        if (plans[side]) {
            pairer->counts[side] = role == DATA_INPUTS ? plans[side]->input_count : plans[side]->output_count;
            NEED(cx, pairer->ports[side] = plan_ports(cx, plans[side], role));
        }
        NEED(cx, pairer->partners[side] = CTX_NEW(cx, int, (size_t)pairer->counts[side]));
        for (int i = 0; i < pairer->counts[side]; i++)
            pairer->partners[side][i] = UNPAIRED;
    }
    const Strings *wishes = role == DATA_INPUTS ? &run->options->pair_input : &run->options->pair_output;
    VEC_EACH (wish, wishes)
        TRY(pair_as_told(pairer, *wish));
    TRY(pair_by_name(pairer));
    return pair_by_position(pairer);
}

Status outputs_pair(Run *run, const Plan *baseline, const Plan *candidate, const int **pairs) {
    Pairer pairer;
    TRY(pairer_run(&pairer, run, DATA_OUTPUTS, (const Plan *[]){baseline, candidate}));
    *pairs = pairer.partners[BASELINE];
    return OK;
}

Status inlets_pair(Run *run, const Plan *baseline, const Plan *candidate, Inlets *inlets) {
    Ctx *cx = run->cx;
    Pairer pairer;
    *inlets = (Inlets){.plans = {baseline, candidate}};
    TRY(pairer_run(&pairer, run, DATA_INPUTS, inlets->plans));
    size_t most = (size_t)pairer.counts[BASELINE] + (size_t)pairer.counts[CANDIDATE];
    Inlet *items = CTX_NEW(cx, Inlet, most);
    Port *ports = CTX_NEW(cx, Port, most);
    NEED(cx, items && ports);
    for (int b = 0; b < pairer.counts[BASELINE]; b++, inlets->count++) {
        int c = pairer.partners[BASELINE][b];
        items[b] = (Inlet){{b, MAX(c, -1)}};
        ports[b] = pairer.ports[BASELINE][b];
        ports[b].alias = c >= 0 ? pairer.ports[CANDIDATE][c].name : NULL;
    }
    for (int c = 0; c < pairer.counts[CANDIDATE]; c++) {
        if (pairer.partners[CANDIDATE][c] >= 0)
            continue;
        items[inlets->count] = (Inlet){{-1, c}};
        ports[inlets->count++] = pairer.ports[CANDIDATE][c];
    }
    inlets->items = items;
    inlets->ports = ports;
    inlets->input_pairs = baseline ? pairer.partners[CANDIDATE] : NULL;
    return OK;
}
