/* What depends on the compiler and the processor. */
#pragma once

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || __has_feature(address_sanitizer) ||     \
    __has_feature(thread_sanitizer)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

/* DISPATCHES is 1 where kernels choose their instruction set at run time. Sanitized builds use the
 * portable code, so the test suite covers both. */
#if defined(__x86_64__) && !defined(__clang__) && !SANITIZED && !defined(LOCKSTEP_PORTABLE)
#define DISPATCHES 1
/* Marks a hot loop to be compiled for AVX-512, AVX2 and the baseline. */
#define VECTORISED                                                                                           \
    __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), optimize("O3")))
#else
#define DISPATCHES 0
#define VECTORISED
#endif
