program_sources += files(
  'admin.c',
  'arguments.c',
  'bar.c',
  'blas.c',
  'help.c',
  'main.c',
  'ops.c',
  'run.c',
  'serve.c',
  'settings.c',
)
