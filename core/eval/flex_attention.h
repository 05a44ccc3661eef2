#pragma once

#include "ops/op.h"

extern const OpFamily flex_attention_ops;
