core_sources += files(
  'align.c',
  'declared.c',
  'elements.c',
  'index.c',
  'judge.c',
  'likeness.c',
  'metrics.c',
  'ranking.c',
  'row.c',
  'sketch.c',
)
