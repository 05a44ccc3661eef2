core_sources += files(
  'families.c',
  'reshape.c',
)
