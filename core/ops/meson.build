# The files of operators. FOLDER/FILE.c ends with OP_FAMILY(FOLDER_FILE_ops, rows).
families = [
  'math/activation',
  'math/along_axis',
  'math/arithmetic',
  'math/cast',
  'math/channel_norm',
  'math/determinant',
  'math/layer_norm',
  'math/logic',
  'math/loss',
  'math/random',
  'math/reduction',
  'math/signal',
  'math/unary',
  'layout/gather',
  'layout/generate',
  'layout/pad',
  'layout/reshape',
  'layout/select',
  'layout/sequence',
  'layout/slice',
  'ml/features',
  'ml/linear',
  'ml/trees',
  'text/ngrams',
  'text/strings',
  'nn/bias_fusions',
  'nn/conv',
  'nn/deform_conv',
  'nn/einsum',
  'nn/grid',
  'nn/matmul',
  'nn/pool',
  'nn/recurrent',
  'nn/resize',
  'nn/roi',
  'attention/fused',
  'attention/grouped',
  'attention/linear',
  'attention/rotary',
  'attention/standard',
  'quantised/linear',
  'quantised/nbits',
  'quantised/product',
  'quantised/qlinear',
]

each_family = []
foreach family : families
  core_sources += files(family + '.c')
  each_family += 'X(@0@_ops)'.format(family.underscorify())
endforeach
configure_file(output: 'families.h', configuration: {'EACH_FAMILY(X)': ' '.join(each_family)})

# What they share.
core_sources += files(
  'execute.c',
  'expect.c',
  'op.c',
  'table.c',
  'attention/attend.c',
  'math/elementwise.c',
  'math/fft.c',
  'ml/ml.c',
  'nn/resample.c',
  'nn/sliding.c',
  'nn/stencil.c',
  'text/pattern.c',
)
