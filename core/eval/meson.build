core_sources += files('builder.c', 'control.c', 'infer.c', 'loop.c', 'order.c', 'plan.c', 'step.c', 'stepper.c', 'store.c', 'unroll.c')
core_sources += files('flex_attention.c')
core_sources += files(
  'builder.c',
  'control.c',
  'differ.c',
  'infer.c',
  'loop.c',
  'order.c',
  'pairing.c',
  'plan.c',
  'step.c',
  'stepper.c',
  'store.c',
  'structure.c',
  'unroll.c',
  'unroll_pair.c',
)
