core_sources += files(
  'experiment.c',
  'gains.c',
  'harm.c',
)
