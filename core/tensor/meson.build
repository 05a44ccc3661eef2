core_sources += files('gemm.c')
