core_sources += files('gemm.c')
core_sources += files('ctx.c', 'move.c', 'shape.c', 'value.c', 'walk.c')
