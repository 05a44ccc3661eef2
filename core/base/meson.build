core_sources += files(
  'arena.c',
  'error.c',
  'file.c',
  'heap.c',
  'json.c',
  'pool.c',
  'queue.c',
  'table.c',
  'text.c',
  'vec.c',
)
