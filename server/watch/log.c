#include "watch/log.h"

#include <string.h>
#include <time.h>

#include "store/sql.h"

void log_event(const char *level, const char *event, json_t *details) {
    int64_t now = clock_wall();
    time_t seconds = now / 1000;
    struct tm parts;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    json_auto_t *entry =
        json_pack("{s:o, s:s, s:s}", "time", json_textf("%s.%03dZ", stamp, (int)(now % 1000)), "level", level,
                  "event", event);
    json_object_update(entry, details);
    json_decref(details);
    LOCAL_STRING(line) = json_dumps(entry, JSON_COMPACT | JSON_REAL_PRECISION(6));
    LOCAL_TEXT(visible);
    text_add_for(&visible, line, line ? strlen(line) : 0, MEDIUM_JSON);
    if (line && !visible.failed)
        fprintf(stderr, "%s\n", text_string(&visible));
}

void log_failure(const char *event, const Error *err) {
    log_event("error", event, json_pack("{s:o}", "detail", json_text(err->message)));
}
