/* What takes onnxruntime's place in a build without it. */
#include "backends/onnxruntime.h"

bool onnxruntime_package(Text *path) {
    (void)path;
    return false;
}

Status onnxruntime_version(Ctx *cx, const char **version) {
    *version = NULL;
    return UNSUPPORTED(
        cx, "this lockstep was built without onnxruntime; configure it with -Donnxruntime=enabled");
}

Status session_open(Ctx *cx, const SessionSetup *setup, Session **session) {
    (void)setup;
    const char *version = NULL;
    *session = NULL;
    return onnxruntime_version(cx, &version);
}

void session_close(Session **session) {
    *session = NULL;
}

Status session_run(Session *session, const SessionCall *call) {
    (void)session, (void)call;
    return ERR_UNSUPPORTED;
}
