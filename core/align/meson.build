core_sources += files(
  'agreement.c',
  'alignment.c',
  'foreign.c',
  'oracle.c',
  'region.c',
  'relation.c',
)
