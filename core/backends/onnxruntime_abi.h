/* The part of onnxruntime's C interface that we call. Its pip package has the library but no header, and
 * Debian has neither, so this lets any build use whichever library it finds at run time.
 *
 * The interface is a table of functions to which releases only append. Names and places are those of
 * onnxruntime_c_api.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The first that has every function below. */
enum { ORT_API_VERSION = 16 };

enum {
    ORT_NOT_IMPLEMENTED = 9,
    ORT_LOGGING_LEVEL_FATAL = 4,
    ORT_DEVICE_ALLOCATOR = 0,
    ORT_DEFAULT_MEMORY = 0
};
enum { ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL = 99 };
enum { ONNX_TYPE_UNKNOWN, ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE, ONNX_TYPE_MAP };

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtEnv OrtEnv;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;

#define UNUSED(first, last) void (*unused_##first[(last) - (first) + 1])(void)

typedef struct OrtApi {
    UNUSED(0, 0);
    int (*GetErrorCode)(const OrtStatus *);
    const char *(*GetErrorMessage)(const OrtStatus *);
    OrtStatus *(*CreateEnv)(int log_level, const char *name, OrtEnv **);
    UNUSED(4, 5);
    OrtStatus *(*DisableTelemetryEvents)(const OrtEnv *);
    OrtStatus *(*CreateSession)(const OrtEnv *, const char *path, const OrtSessionOptions *, OrtSession **);
    OrtStatus *(*CreateSessionFromArray)(const OrtEnv *, const void *, size_t, const OrtSessionOptions *,
                                         OrtSession **);
    OrtStatus *(*Run)(OrtSession *, const void *run_options, const char *const *input_names,
                      const OrtValue *const *, size_t, const char *const *output_names, size_t, OrtValue **);
    OrtStatus *(*CreateSessionOptions)(OrtSessionOptions **);
    OrtStatus *(*SetOptimizedModelFilePath)(OrtSessionOptions *, const char *);
    UNUSED(12, 21);
    OrtStatus *(*SetSessionLogSeverityLevel)(OrtSessionOptions *, int);
    OrtStatus *(*SetSessionGraphOptimizationLevel)(OrtSessionOptions *, int);
    OrtStatus *(*SetIntraOpNumThreads)(OrtSessionOptions *, int);
    UNUSED(25, 47);
    OrtStatus *(*CreateTensorAsOrtValue)(OrtAllocator *, const int64_t *dims, size_t rank, int dtype,
                                         OrtValue **);
    OrtStatus *(*CreateTensorWithDataAsOrtValue)(const OrtMemoryInfo *, void *, size_t, const int64_t *dims,
                                                 size_t rank, int dtype, OrtValue **);
    UNUSED(50, 50);
    OrtStatus *(*GetTensorMutableData)(OrtValue *, void **);
    UNUSED(52, 59);
    OrtStatus *(*GetTensorElementType)(const OrtTensorTypeAndShapeInfo *, int *);
    OrtStatus *(*GetDimensionsCount)(const OrtTensorTypeAndShapeInfo *, size_t *);
    OrtStatus *(*GetDimensions)(const OrtTensorTypeAndShapeInfo *, int64_t *, size_t);
    UNUSED(63, 64);
    OrtStatus *(*GetTensorTypeAndShape)(const OrtValue *, OrtTensorTypeAndShapeInfo **);
    UNUSED(66, 66);
    OrtStatus *(*GetValueType)(const OrtValue *, int *);
    UNUSED(68, 68);
    OrtStatus *(*CreateCpuMemoryInfo)(int allocator_type, int memory_type, OrtMemoryInfo **);
    UNUSED(70, 77);
    OrtStatus *(*GetAllocatorWithDefaultOptions)(OrtAllocator **);
    UNUSED(79, 79);
    OrtStatus *(*GetValue)(const OrtValue *, int index, OrtAllocator *, OrtValue **);
    OrtStatus *(*GetValueCount)(const OrtValue *, size_t *);
    OrtStatus *(*CreateValue)(const OrtValue *const *, size_t, int kind, OrtValue **);
    UNUSED(83, 91);
    void (*ReleaseEnv)(OrtEnv *);
    void (*ReleaseStatus)(OrtStatus *);
    void (*ReleaseMemoryInfo)(OrtMemoryInfo *);
    void (*ReleaseSession)(OrtSession *);
    void (*ReleaseValue)(OrtValue *);
    UNUSED(97, 98);
    void (*ReleaseTensorTypeAndShapeInfo)(OrtTensorTypeAndShapeInfo *);
    void (*ReleaseSessionOptions)(OrtSessionOptions *);
    UNUSED(101, 126);
    OrtStatus *(*GetStringTensorElementLength)(const OrtValue *, size_t index, size_t *);
    OrtStatus *(*GetStringTensorElement)(const OrtValue *, size_t length, size_t index, void *);
    UNUSED(129, 191);
    OrtStatus *(*HasValue)(const OrtValue *, int *);
    UNUSED(193, 251);
    OrtStatus *(*GetResizedStringTensorElementBuffer)(OrtValue *, size_t index, size_t length, char **);
} OrtApi;

#undef UNUSED

_Static_assert(sizeof(OrtApi) == 253 * sizeof(void (*)(void)), "each function stands at its place");

typedef struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;
