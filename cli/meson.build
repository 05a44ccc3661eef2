program_sources += files(
  'arguments.c',
  'bar.c',
  'blas.c',
  'help.c',
  'main.c',
  'ops.c',
  'run.c',
)
