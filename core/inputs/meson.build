core_sources += files(
  'binding.c',
  'fill.c',
  'fit.c',
  'generate.c',
  'held.c',
  'inlets.c',
  'samples.c',
  'sizes.c',
  'usage.c',
)
