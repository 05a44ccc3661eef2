core_sources += files(
  'acquit.c',
  'convict.c',
  'search.c',
  'suspects.c',
)
