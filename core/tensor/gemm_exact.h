/* The kernels behind Gemm.exact. Private to the GEMM driver. */
#pragma once

#include "tensor/gemm.h"

/* 256 products of two bytes sum to less than 2^24, so float32 never rounds a tile's sums. */
enum { TILE_DEPTH = 256, TILE_ROWS = 256, TILE_COLUMNS = 256 };

/* Adds to c the product of float32 operands that are no larger than a tile. */
void gemm_exact_tile(const Gemm *tile);
