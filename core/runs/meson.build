core_sources += files('load.c')
core_sources += files('run.c', 'trace.c', 'tracing.c')
