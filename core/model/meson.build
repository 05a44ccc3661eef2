core_sources += files(
  'decode_model.c',
  'decode_tensor.c',
  'decode_value.c',
  'describe.c',
  'encode.c',
  'external.c',
  'graph.c',
  'rewrite.c',
  'wire.c',
)
