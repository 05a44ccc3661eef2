core_sources += files(
  'elements.c',
  'index.c',
  'judge.c',
  'likeness.c',
  'metrics.c',
  'row.c',
  'sketch.c',
)
