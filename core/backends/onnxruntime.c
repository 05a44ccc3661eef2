#include "backends/onnxruntime.h"

#include <dlfcn.h>
#include <glob.h>
#include <string.h>

#include "backends/onnxruntime_abi.h"
#include "base/platform.h"
#include "base/text.h"

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
/* onnxruntime never frees the description of the processor that it makes for itself. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:cpuinfo_";
}

const char *__lsan_default_options(void);
const char *__lsan_default_options(void) {
    return "print_suppressions=0";
}
#endif

struct Session {
    Ctx *cx;
    const OrtApi *api;
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    OrtMemoryInfo *memory;
    OrtAllocator *allocator;

    /* The values of the call under way, released together at its end. */
    VEC(OrtValue *) values;
};

#define SONAME "libonnxruntime.so.1"
#define SITE_PACKAGES "lib/python3*/*-packages"

/* Adds the path of the pip package's library, if it is in these folders. */
static bool package_find(const char *prefix, const char *folders, Text *path) {
    LOCAL_TEXT(pattern);
    CLEANUP(globfree) glob_t found = {0};
    if (!prefix || prefix[0] != '/')
        return false;
    for (const char *at = prefix; *at; at++)
        text_printf(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    text_printf(&pattern, "/%s/onnxruntime/capi/libonnxruntime.so*", folders);
    if (glob(text_string(&pattern), 0, NULL, &found) != 0)
        return false;
    text_add(path, found.gl_pathv[0]);
    return true;
}

bool onnxruntime_package(Text *path) {
    return package_find(getenv("VIRTUAL_ENV"), SITE_PACKAGES, path) ||
           package_find(getenv("CONDA_PREFIX"), SITE_PACKAGES, path) ||
           package_find(getenv("HOME"), ".cache/lockstep/onnxruntime", path) ||
           package_find(getenv("HOME"), ".local/" SITE_PACKAGES, path) ||
           package_find("/usr/local", SITE_PACKAGES, path);
}

static void *library_find(void) {
    LOCAL_TEXT(path);
    void *library = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
    if (!library && onnxruntime_package(&path))
        library = dlopen(text_string(&path), RTLD_NOW);
    return library ? library : dlopen(SONAME, RTLD_NOW);
}

/* The library stays loaded: it leaves threads and destructors behind. */
static Status library_load(Ctx *cx, const OrtApiBase **base) {
    const char *chosen = getenv("LOCKSTEP_ONNXRUNTIME");
    bool by_user = chosen && chosen[0];
    void *library = by_user ? dlopen(chosen, RTLD_NOW) : library_find();
    if (!library && by_user)
        return UNSUPPORTED(cx, "cannot load the onnxruntime that LOCKSTEP_ONNXRUNTIME names (%s)", dlerror());
    if (!library)
        return UNSUPPORTED(cx, "onnxruntime was not found; `pip install onnxruntime`, or set "
                               "LOCKSTEP_ONNXRUNTIME to its library's path");
    const OrtApiBase *(*get_base)(void) = (const OrtApiBase *(*)(void))dlsym(library, "OrtGetApiBase");
    *base = get_base ? get_base() : NULL;
    if (!*base)
        return UNSUPPORTED(cx, "%s is not onnxruntime's library", by_user ? chosen : SONAME);
    if (!(*base)->GetApi(ORT_API_VERSION))
        return UNSUPPORTED(cx, "onnxruntime %s is too old; use 1.%d or later", (*base)->GetVersionString(),
                           ORT_API_VERSION);
    return OK;
}

Status onnxruntime_version(Ctx *cx, const char **version) {
    const OrtApiBase *base = NULL;
    TRY(library_load(cx, &base));
    *version = base->GetVersionString();
    return OK;
}

static Status session_check(const Session *session, OrtStatus *status) {
    if (!status)
        return OK;
    Error *err = &session->cx->err;
    Status kind = session->api->GetErrorCode(status) == ORT_NOT_IMPLEMENTED ? ERR_UNSUPPORTED : ERR_INVALID;
    error_format(err, kind, "onnxruntime: %s", session->api->GetErrorMessage(status));
    session->api->ReleaseStatus(status);
    /* Its messages run over several lines, and ours are one sentence. */
    for (char *c = strchr(err->message, '\n'); c; c = strchr(c, '\n'))
        *c = ' ';
    for (size_t end = strlen(err->message); end > 0 && strchr(". ", err->message[end - 1]);)
        err->message[--end] = '\0';
    return kind;
}

#define ORT(session, call) session_check(session, (session)->api->call)

static Status session_configure(Session *s, const SessionSetup *setup) {
    static const int levels[] = {ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL};
    TRY(ORT(s, CreateSessionOptions(&s->options)));
    TRY(ORT(s, SetSessionGraphOptimizationLevel(s->options, levels[setup->level])));
    TRY(ORT(s, SetIntraOpNumThreads(s->options, pool_threads(s->cx->pool))));
    TRY(ORT(s, SetSessionLogSeverityLevel(s->options, ORT_LOGGING_LEVEL_FATAL)));
    return setup->optimised_path ? ORT(s, SetOptimizedModelFilePath(s->options, setup->optimised_path)) : OK;
}

Status session_open(Ctx *cx, const SessionSetup *setup, Session **session) {
    const OrtApiBase *base = NULL;
    *session = NULL;
    TRY(library_load(cx, &base));
    Session *s = *session = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(&cx->err);
    *s = (Session){cx, base->GetApi(ORT_API_VERSION)};
    TRY(ORT(s, CreateEnv(ORT_LOGGING_LEVEL_FATAL, "lockstep", &s->env)));
    TRY(ORT(s, DisableTelemetryEvents(s->env)));
    TRY(ORT(s, CreateCpuMemoryInfo(ORT_DEVICE_ALLOCATOR, ORT_DEFAULT_MEMORY, &s->memory)));
    TRY(ORT(s, GetAllocatorWithDefaultOptions(&s->allocator)));
    TRY(session_configure(s, setup));
    if (setup->path)
        return ORT(s, CreateSession(s->env, setup->path, s->options, &s->session));
    return ORT(s,
               CreateSessionFromArray(s->env, setup->bytes.data, setup->bytes.size, s->options, &s->session));
}

void session_close(Session **session) {
    Session *s = *session;
    if (!s)
        return;
    s->api->ReleaseSession(s->session);
    s->api->ReleaseSessionOptions(s->options);
    s->api->ReleaseMemoryInfo(s->memory);
    s->api->ReleaseEnv(s->env);
    vec_free(&s->values);
    free(s);
    *session = NULL;
}

static Status session_own(Session *s, OrtValue *value) {
    if (vec_push(&s->values, value, &s->cx->err) == OK)
        return OK;
    s->api->ReleaseValue(value);
    return ERR_MEMORY;
}

/* onnxruntime numbers dtypes as ONNX does up to float4, and then in the order in which it got them. */
static const DType later_dtypes[] = {DT_U2, DT_I2, DT_F8E8M0};
enum { FIRST_LATER = DT_F4E2M1 + 1 };

static DType dtype_from_number(int number) {
    if (number >= FIRST_LATER + (int)COUNT_OF(later_dtypes))
        return DT_UNKNOWN;
    return number < FIRST_LATER ? (DType)number : later_dtypes[number - FIRST_LATER];
}

static Status dtype_to_number(Ctx *cx, DType dtype, int *type) {
    for (int number = 1; dtype_from_number(number) != DT_UNKNOWN; number++) {
        *type = number;
        if (dtype_from_number(number) == dtype)
            return OK;
    }
    return UNSUPPORTED(cx, "onnxruntime has no %s tensors", dtype_name(dtype));
}

static bool is_packed(DType dtype) {
    return dtype != DT_STRING && dtype_info(dtype)->bits < 8;
}

static Status send_tensor(Session *s, Tensor *x, OrtValue **sent) {
    int type = 0;
    TRY(dtype_to_number(s->cx, x->dtype, &type));
    NEED(s->cx, x = tensor_aligned(s->cx, x));
    size_t rank = (size_t)x->shape.rank;
    if (x->dtype != DT_STRING) {
        void *data = is_packed(x->dtype) ? ctx_scratch(s->cx, x->count, 1) : x->data;
        NEED(s->cx, data);
        if (is_packed(x->dtype))
            tensor_pack_bits(x, data);
        TRY(ORT(s, CreateTensorWithDataAsOrtValue(s->memory, data, tensor_bytes(x), x->shape.dims, rank, type,
                                                  sent)));
        return session_own(s, *sent);
    }
    TRY(ORT(s, CreateTensorAsOrtValue(s->allocator, x->shape.dims, rank, type, sent)));
    TRY(session_own(s, *sent));
    for (size_t k = 0; k < x->count; k++) {
        Str string = ((const Str *)x->data)[k];
        char *buffer = NULL;
        TRY(ORT(s, GetResizedStringTensorElementBuffer(*sent, k, string.length, &buffer)));
        if (string.length)
            memcpy(buffer, string.bytes, string.length);
    }
    return OK;
}

static Status send_value(Session *s, Value *value, OrtValue **sent) {
    if (value->kind == VALUE_TENSOR)
        return send_tensor(s, value, sent);
    bool is_map = value->kind == VALUE_MAP;
    size_t count = is_map ? 2 : value->count;
    if (value->kind == VALUE_NONE || count == 0)
        return UNSUPPORTED(s->cx, "onnxruntime's C API cannot make an empty sequence or optional");
    OrtValue **items = ctx_scratch(s->cx, count, sizeof(OrtValue *));
    NEED(s->cx, items);
    for (size_t k = 0; k < count; k++)
        TRY(send_value(s, value->items[k], &items[k]));
    TRY(ORT(s, CreateValue((const OrtValue *const *)items, count, is_map ? ONNX_TYPE_MAP : ONNX_TYPE_SEQUENCE,
                           sent)));
    return session_own(s, *sent);
}

static Status read_type(Session *s, const OrtTensorTypeAndShapeInfo *info, DType *dtype, Shape *shape) {
    int type = 0;
    size_t rank = 0;
    TRY(ORT(s, GetTensorElementType(info, &type)));
    if ((*dtype = dtype_from_number(type)) == DT_UNKNOWN)
        return UNSUPPORTED(s->cx, "onnxruntime gave a tensor of the unknown type %d", type);
    TRY(ORT(s, GetDimensionsCount(info, &rank)));
    if (rank > MAX_RANK)
        return UNSUPPORTED(s->cx, "onnxruntime gave a tensor of more than %d axes", MAX_RANK);
    shape->rank = (int)rank;
    return ORT(s, GetDimensions(info, shape->dims, rank));
}

static Status receive_strings(Session *s, const OrtValue *value, Tensor *x) {
    for (size_t k = 0; k < x->count; k++) {
        size_t length = 0;
        TRY(ORT(s, GetStringTensorElementLength(value, k, &length)));
        char *bytes = ctx_alloc(s->cx, length + 1, 1);
        NEED(s->cx, bytes);
        TRY(ORT(s, GetStringTensorElement(value, length, k, bytes)));
        ((Str *)x->data)[k] = (Str){bytes, length};
    }
    return OK;
}

static Status receive_tensor(Session *s, OrtValue *value, Tensor **x) {
    OrtTensorTypeAndShapeInfo *info = NULL;
    DType dtype = DT_UNKNOWN;
    Shape shape = {0};
    TRY(ORT(s, GetTensorTypeAndShape(value, &info)));
    Status status = read_type(s, info, &dtype, &shape);
    s->api->ReleaseTensorTypeAndShapeInfo(info);
    TRY(status);
    NEED(s->cx, *x = tensor_new(s->cx, dtype, &shape));
    if (dtype == DT_STRING || (*x)->count == 0)
        return receive_strings(s, value, *x);
    void *data = NULL;
    TRY(ORT(s, GetTensorMutableData(value, &data)));
    if (is_packed(dtype))
        tensor_unpack_bits(*x, data, 1);
    else
        memcpy((*x)->data, data, tensor_bytes(*x));
    return OK;
}

static Status receive_value(Session *s, OrtValue *value, Value **received) {
    Ctx *cx = s->cx;
    int present = 0;
    if (value)
        TRY(ORT(s, HasValue(value, &present)));
    if (!present) {
        NEED(cx, *received = value_none(cx));
        return OK;
    }
    int kind = ONNX_TYPE_UNKNOWN;
    TRY(ORT(s, GetValueType(value, &kind)));
    if (kind == ONNX_TYPE_TENSOR)
        return receive_tensor(s, value, received);
    if (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP)
        return UNSUPPORTED(cx, "onnxruntime gave a value that is not a dense tensor, a sequence or a map");
    size_t count = 0;
    TRY(ORT(s, GetValueCount(value, &count)));
    Value **items = ctx_scratch(cx, count + 1, sizeof(Value *));
    NEED(cx, items);
    for (size_t k = 0; k < count; k++) {
        OrtValue *item = NULL;
        TRY(ORT(s, GetValue(value, (int)k, s->allocator, &item)));
        TRY(session_own(s, item));
        TRY(receive_value(s, item, &items[k]));
    }
    if (kind == ONNX_TYPE_MAP && count == 2)
        NEED(cx, *received = value_map(cx, items[0], items[1]));
    else
        NEED(cx, *received = value_sequence(cx, count ? items[0]->dtype : DT_UNKNOWN, items, count));
    return OK;
}

static Status session_call(Session *s, const SessionCall *call) {
    OrtValue **inputs = ctx_scratch(s->cx, call->input_count + call->output_count + 1, sizeof(OrtValue *));
    NEED(s->cx, inputs);
    for (size_t k = 0; k < call->input_count; k++)
        TRY(send_value(s, call->inputs[k], &inputs[k]));
    OrtValue **outputs = inputs + call->input_count;
    memset((void *)outputs, 0, call->output_count * sizeof(OrtValue *));
    TRY(vec_reserve(&s->values, s->values.count + call->output_count, &s->cx->err));
    TRY(ORT(s, Run(s->session, NULL, call->input_names, (const OrtValue *const *)inputs, call->input_count,
                   call->output_names, call->output_count, outputs)));
    for (size_t k = 0; k < call->output_count; k++)
        s->values.items[s->values.count++] = outputs[k];
    for (size_t k = 0; call->outputs && k < call->output_count; k++)
        TRY(receive_value(s, outputs[k], &call->outputs[k]));
    return OK;
}

Status session_run(Session *session, const SessionCall *call) {
    Status status = session_call(session, call);
    while (session->values.count)
        session->api->ReleaseValue(session->values.items[--session->values.count]);
    return status == OK ? ctx_check_time(session->cx) : status;
}
