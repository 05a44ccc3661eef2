core_sources += files(
  'defaults.c',
  'load.c',
  'option_table.c',
  'options.c',
  'requirement.c',
)
