/* Whether stored weights are an honest rounding of others, judged by what is left between them. All tensors
 * are float32, aligned and of one shape. */
#pragma once

#include "twin/stored.h"

/* Infinite unless both are float32 tensors of one count, which may be misaligned. Elements that are equal add
 * nothing, infinite ones too. */
double squared_difference(const Tensor *a, const Tensor *b);

/* The sum of the squares of a float32 tensor. */
double squared_norm(const Tensor *x);

/* ORIGIN_EXACT, ORIGIN_NEAR or ORIGIN_NONE. */
Origin residual_grade(const Rounded *rounded, const Tensor *original);

/* Whether much of the residual is a slope or an offset within blocks, as wrong scales and zero points leave
 * it. */
bool residual_is_systematic(const Rounded *rounded, const Tensor *original);

/* Whether a converter would write `stored` for a value that its narrow float cannot hold. */
bool residual_is_clamp(DType narrow, float stored, float original);

/* `original` with the factors that bring it closest: one for each index of the axes in the mask, which may
 * have axis 0 and axis 1. */
Tensor *residual_fit(Ctx *cx, const Rounded *rounded, Tensor *original, unsigned axes);
