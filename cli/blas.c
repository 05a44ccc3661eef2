#include <cblas.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

/* OpenBLAS starts a spinning thread for each usable core as it loads, before main. The environment
 * cannot be changed that early, and starting anew costs milliseconds, so it is shown just one core. */
static cpu_set_t usable_cores;
static bool narrowed;

static void narrow_to_one_core(void) {
    int core = sched_getcpu();
    if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof usable_cores, &usable_cores) != 0)
        return;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    narrowed = sched_setaffinity(0, sizeof one, &one) == 0;
}

__attribute__((used,
               section(".preinit_array"))) static void (*const before_libraries)(void) = narrow_to_one_core;

/* On processors newer than itself, OpenBLAS falls back to a kernel at least nine times slower. This is the
 * one that it should have taken, or NULL. */
static const char *better_kernel(void) {
#ifdef __x86_64__
    if (strcmp(openblas_get_corename(), "Prescott") == 0 && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell";
#endif
    return NULL;
}

void blas_settle(char **argv) {
    if (narrowed)
        sched_setaffinity(0, sizeof usable_cores, &usable_cores);
    const char *kernel = getenv("OPENBLAS_CORETYPE") ? NULL : better_kernel();
    if (kernel && setenv("OPENBLAS_CORETYPE", kernel, 1) == 0)
        execv("/proc/self/exe", argv); /* if this fails, the slow kernel is still right */
    openblas_set_num_threads(1);
}
