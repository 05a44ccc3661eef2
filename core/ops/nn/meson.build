core_sources += files(
  'conv.c',
  'families.c',
  'matmul.c',
  'pool.c',
  'quantised.c',
  'recurrent.c',
  'resize.c',
  'shapes.c',
)
