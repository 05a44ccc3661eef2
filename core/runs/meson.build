core_sources += files('einsum.c', 'einsum_cases.c', 'einsum_forms.c')
core_sources += files('option_table.c', 'options.c')
core_sources += files('load.c', 'nodes.c', 'nodes_rows.c', 'untested.c')
core_sources += files('run.c', 'trace.c', 'tracing.c')
