core_sources += files(
  'biases.c',
  'build.c',
  'codes.c',
  'lowerings.c',
  'narrow.c',
  'originals.c',
  'residual.c',
  'site.c',
  'stored.c',
  'twins.c',
)
