/* Whether two outputs, read as a classifier's scores, choose the same classes. */
#pragma once

#include "compare/judge.h"

/* Sets `ranked`, `top1` and `top5` if both are float tensors of one shape, of rank 2 or 3. */
void judge_ranking(const Value *expected, const Value *got, Judgement *judgement);
