core_sources += files(
  'differ.c',
  'pairing.c',
  'structure.c',
)
