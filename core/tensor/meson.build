core_sources += files('gemm.c', 'gemm_exact.c', 'window.c')
core_sources += files('ctx.c', 'move.c', 'shape.c', 'value.c', 'walk.c')
core_sources += files(
  'activate.c',
  'calc.c',
  'dtype.c',
  'lane.c',
  'map.c',
  'minifloat.c',
  'normalise.c',
  'quantise.c',
  'reduce.c',
  'rows.c',
  'softmax.c',
  'vector.c',
)
