core_sources += files('execute.c', 'op.c', 'table.c')
subdir('math')
subdir('layout')
subdir('nn')
