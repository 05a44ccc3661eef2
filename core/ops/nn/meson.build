core_sources += files(
  'families.c',
  'matmul.c',
)
