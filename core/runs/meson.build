core_sources += files('load.c')
