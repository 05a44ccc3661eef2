/* Who may do what: tokens, or on a server without them, the checks that keep other users and web pages out.
 */
#include <arpa/inet.h>
#include <string.h>

#include "api/call.h"
#include "http/peer.h"

static bool list_has(const char *list, const char *name) {
    for (size_t length; list && *list; list += length + (list[length] != 0)) {
        length = strcspn(list, ", ");
        if (length && length == strlen(name) && strncasecmp(list, name, length) == 0)
            return true;
    }
    return false;
}

/* From "NAME:PORT/PATH" or "[ADDRESS]:PORT/PATH". */
static void host_name_take(const char *host, char name[static 256]) {
    bool bracketed = host[0] == '[';
    snprintf(name, 256, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":/"), host + bracketed);
}

/* A page can point a name of its own at this server, but not an address or "localhost". */
static bool host_is_ours(const Config *config, const char *host) {
    char name[256], public[256] = "localhost";
    host_name_take(host, name);
    if (config->public_url)
        host_name_take(strstr(config->public_url, "://") + 3, public);
    struct in6_addr address;
    return inet_pton(host[0] == '[' ? AF_INET6 : AF_INET, name, &address) == 1 ||
           strcasecmp(name, "localhost") == 0 || strcasecmp(name, public) == 0 ||
           list_has(config->allow_host, name);
}

static bool origin_is_ours(const Config *config, const char *origin, const char *host) {
    const char *authority = strstr(origin, "://"), *public = config->public_url;
    size_t length = strlen(origin);
    return authority && ((host && strcasecmp(authority + 3, host) == 0) ||
                         (public && strncasecmp(origin, public, length) == 0 && strchr("/", public[length])));
}

static Status browser_check(Call *call) {
    Request *request = call->request;
    const char *host = request_header(request, "Host"), *origin = request_header(request, "Origin");
    if (host && !host_is_ours(call->service->config, host))
        return REFUSE(request, 403,
                      "the host '%.100s' is not this server's; use its address, or have its operator pass "
                      "--allow-host or make tokens",
                      host);
    if (origin && !origin_is_ours(call->service->config, origin, host))
        return REFUSE(request, 403, "requests from pages of another origin ('%.100s') are refused", origin);
    /* An image or a frame sends no Origin. A link that the user follows is fine. */
    const char *site = request_header(request, "Sec-Fetch-Site"),
               *use = request_header(request, "Sec-Fetch-Dest");
    if (site && !list_has("same-origin none", site) && !(use && strcmp(use, "document") == 0))
        return REFUSE(request, 403, "requests from pages of another site are refused");
    return OK;
}

/* A proxy of the same user still speaks for others. */
static Status user_check(Call *call) {
    static const char *const marks[] = {
        "Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP"};
    bool proxied = false;
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        proxied |= request_header(call->request, marks[i]) != NULL;
    if (!proxied && peer_is_own_user(request_socket(call->request)))
        return OK;
    return REFUSE(
        call->request, 403,
        "this server has no tokens, so it serves only the user who started it, and not through a proxy; "
        "that user can make one with 'lockstep token create --data FOLDER', or pass "
        "--allow-unauthenticated");
}

static Status token_check(Call *call, Txn *txn) {
    Request *request = call->request;
    const char *header = request_header(request, "Authorization");
    if (!header || strncasecmp(header, "Bearer ", 7) != 0)
        return REFUSE(
            request, 401,
            "this server needs a token: send 'Authorization: Bearer TOKEN' ('lockstep token create' "
            "makes one)");
    TRY(token_look_up(txn, header + 7 + strspn(header + 7, " "), &call->grant));
    if (call->grant.role == ROLE_NONE)
        return REFUSE(request, 401, "the token is unknown or has been revoked; ask for a new one");
    if (call->grant.role < call->route->role)
        return REFUSE(request, 403, "this needs a token with the role '%s', and yours has '%s'",
                      role_names[call->route->role], role_names[call->grant.role]);
    return OK;
}

Status access_check(Call *call) {
    bool required;
    READ_TXN(txn, call->store, call->err);
    TRY(tokens_required(&txn, &required));
    if (!required)
        TRY(browser_check(call));
    if (call->route->role == ROLE_NONE)
        return OK;
    if (required)
        TRY(token_check(call, &txn));
    txn_end(&txn);
    if (!required && !call->service->config->allow_unauthenticated)
        TRY(user_check(call));
    call->request->entitled = true;
    return OK;
}

const char *access_scope(const Call *call) {
    return call->grant.project[0] ? call->grant.project : NULL;
}

Status access_project(Call *call, const char *asked, const char **project) {
    const char *scope = access_scope(call);
    if (asked)
        TRY(name_check("'project'", asked, call->err));
    if (scope && asked && *asked && strcmp(scope, asked) != 0)
        return REFUSE(call->request, 403, "the token is for the project '%s', not '%s'", scope, asked);
    *project = scope ? scope : asked;
    return OK;
}

Status access_query_project(Call *call, const char **project) {
    TRY(access_project(call, query_value(call->request, "project"), project));
    *project = *project ? *project : "";
    return OK;
}
