core_sources += files(
  'balance.c',
  'choose.c',
  'convert.c',
  'cures.c',
  'draft.c',
  'finish.c',
  'mend.c',
  'nested.c',
  'raise.c',
  'ranges.c',
  'requantise.c',
  'survey.c',
)
