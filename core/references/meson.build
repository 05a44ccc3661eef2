core_sources += files(
  'faults.c',
  'pairs.c',
  'references.c',
)
