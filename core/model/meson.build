core_sources += files(
  'decode_model.c',
  'decode_tensor.c',
  'decode_value.c',
  'encode.c',
  'external.c',
  'graph.c',
  'wire.c',
)
