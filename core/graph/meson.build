core_sources += files(
  'peers.c',
  'roles.c',
  'same.c',
  'synthesis.c',
  'topology.c',
)
