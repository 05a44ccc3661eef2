core_sources += files(
  'arithmetic.c',
  'families.c',
)
