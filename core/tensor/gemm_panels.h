/* Products with AVX2 or AVX-512, for what BLAS lacks or does slowly: exact integers, narrow weights, and
 * shapes so flat that copying both operands would take a fifth of the time. Private to the GEMM driver. */
#pragma once

#include "tensor/gemm.h"

/* Does the product and returns true if this processor and these operands suit it. No size may be 0. */
bool gemm_by_panels(const Gemm *g);
