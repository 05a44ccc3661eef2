core_sources += files(
  'builder.c',
  'control.c',
  'flex_attention.c',
  'infer.c',
  'loop.c',
  'order.c',
  'plan.c',
  'step.c',
  'stepper.c',
  'store.c',
  'unroll.c',
  'unroll_pair.c',
)
