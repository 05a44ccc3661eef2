core_sources += files(
  'contract.c',
  'decompose.c',
  'direct.c',
  'equation.c',
  'export.c',
  'order.c',
)
