core_sources += files(
  'conv.c',
  'einsum.c',
  'families.c',
  'matmul.c',
  'pool.c',
  'quantised.c',
  'recurrent.c',
  'resize.c',
  'shapes.c',
)
