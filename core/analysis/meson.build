core_sources += files(
  'analysis.c',
  'execution.c',
  'graft.c',
  'losses.c',
  'lowering_check.c',
  'pairs.c',
  'reproducer.c',
  'rows.c',
  'runtime.c',
  'unreached.c',
)
