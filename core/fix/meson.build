core_sources += files(
  'choose.c',
  'convert.c',
  'cures.c',
  'draft.c',
  'finish.c',
  'mend.c',
  'nested.c',
  'raise.c',
  'requantise.c',
  'survey.c',
)
