/* What the server says of itself: health, metrics, its OpenAPI document, and the viewer. */
#include <string.h>

#include "api/call.h"
#include "setup/options.h"
#include "store/retention.h"

extern const char *const openapi_source[];

#define VIEWER_POLICY                                                                                        \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src "      \
    "'self'; "                                                                                               \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

Status answer_health(Call *call) {
    bool tokens;
    if (call->service->draining)
        return REFUSE(call->request, 503, "the server is stopping");
    if (storage_probe(call->store, call->err) != OK)
        return REFUSE(call->request, 503, "%s", call->err->message);
    READ_TXN(txn, call->store, call->err);
    TRY(tokens_required(&txn, &tokens));
    json_auto_t *health =
        json_pack("{s:s, s:s, s:b}", "status", "ok", "version", LOCKSTEP_VERSION, "tokens", tokens);
    return reply_json(call->request, 200, MEDIA_JSON, health);
}

Status answer_metrics(Call *call) {
    if (access_scope(call))
        return REFUSE(call->request, 403,
                      "the metrics cover every project, so they need a token without one");
    int64_t queued, running, stored;
    FILE *out;
    READ_TXN(txn, call->store, call->err);
    TRY(runs_count_unfinished(&txn, "queued", NULL, &queued));
    TRY(runs_count_unfinished(&txn, "running", NULL, &running));
    TRY(retention_usage(&txn, &stored));
    TRY(reply_open(call->request, &out));
    meters_write_gauge(out, "lockstep_runs_queued", "Runs that wait for a worker.", (double)queued);
    meters_write_gauge(out, "lockstep_runs_running", "Runs that have a worker.", (double)running);
    meters_write_gauge(out, "lockstep_workers", "The size of the pool.",
                       (double)call->service->config->workers);
    meters_write_gauge(out, "lockstep_stored_bytes", "Blobs and reports, as the quota counts them.",
                       (double)stored);
    meters_write_gauge(out, "lockstep_disk_free_bytes", "Room left on the data folder's disk.",
                       (double)storage_free_space(call->store));
    meters_write(call->service->meters, out);
    return reply_spool(call->request, 200, "text/plain; version=0.0.4; charset=utf-8");
}

Status answer_asset(Call *call) {
    const Asset *asset = asset_find(call->arguments[0][0] ? call->arguments[0] : "index.html");
    if (!asset)
        return REFUSE(call->request, 404, "the viewer has no file '%s'", call->arguments[0]);
    TRY(reply_static(call->request, 200, asset->media_type, asset->bytes, asset->size));
    TRY(reply_header(call->request, "Referrer-Policy", "no-referrer"));
    return reply_header(call->request, "Content-Security-Policy", VIEWER_POLICY);
}

Status answer_openapi(Call *call) {
    const char *text = call->service->openapi;
    return reply_static(call->request, 200, MEDIA_JSON, text, strlen(text));
}

static json_t *option_schema(const OptionSpec *spec) {
    static const char *const schemas[] = {
        [OPTION_FLAG] = "{\"type\": \"boolean\"}",
        [OPTION_INT] = "{\"type\": \"integer\"}",
        [OPTION_SIZE] = "{\"type\": \"string\"}",
        [OPTION_NUMBER] = "{\"type\": \"number\"}",
        [OPTION_CHOICE] = "{\"type\": \"string\", \"enum\": []}",
        [OPTION_TEXT] = "{\"type\": \"string\"}",
        [OPTION_TEXTS] = "{\"type\": \"array\", \"items\": {\"type\": \"string\"}}",
        [OPTION_FILE] = "{\"type\": \"string\", \"format\": \"binary\"}",
        [OPTION_FILES] = "{\"type\": \"array\", \"items\": {\"type\": \"string\", \"format\": \"binary\"}}"};
    return json_loads(schemas[spec->type], 0, NULL);
}

static Status option_describe(json_t *properties, const OptionSpec *spec, Error *err) {
    json_t *schema = option_schema(spec);
    TRY(json_put(properties, spec->name, schema, err));
    for (size_t i = 0; spec->type == OPTION_CHOICE && spec->choices[i]; i++)
        TRY(json_push(json_object_get(schema, "enum"), json_string(spec->choices[i]), err));
    LOCAL_TEXT(help);
    text_printf(&help, "%s (for", spec->help);
    for (unsigned kind = 0; run_kind_names[kind]; kind++)
        if (spec->kinds >> kind & 1)
            text_printf(&help, " %s%s", run_kind_names[kind], spec->kinds >> kind > 1 ? "," : "");
    text_printf(&help, "%s%s)", spec->fallback ? "; default " : "", spec->fallback ? spec->fallback : "");
    TRY(text_status(&help, err));
    return json_put(schema, "description", json_text(text_string(&help)), err);
}

Status api_describe(const Config *config, char **text, Error *err) {
    json_auto_t *document = json_loads(openapi_source[0], 0, NULL);
    json_t *properties;
    if (json_unpack(document, "{s:{s:{s:{s:o}}}}", "components", "schemas", "RunForm", "properties",
                    &properties))
        return FAIL_MEMORY(err);
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        if (!spec->local)
            TRY(option_describe(properties, spec, err));
    if (config->public_url)
        TRY(json_put(document, "servers", json_pack("[{s:s}]", "url", config->public_url), err));
    *text = json_dumps(document, JSON_INDENT(1));
    return *text ? OK : FAIL_MEMORY(err);
}
