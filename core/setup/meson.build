core_sources += files(
  'load.c',
  'option_table.c',
  'options.c',
)
