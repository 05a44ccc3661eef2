core_sources += files(
  'common.c',
  'families.c',
  'gather.c',
  'generate.c',
  'pad.c',
  'reshape.c',
  'select.c',
  'sequence.c',
  'slice.c',
)
