core_sources += files(
  'archive.c',
  'bundle.c',
  'csv.c',
  'csv_number.c',
  'csv_rows.c',
  'dataset.c',
  'file_series.c',
  'folder.c',
  'json_lines.c',
  'json_tensors.c',
  'json_values.c',
  'npy.c',
  'safetensors.c',
  'spool.c',
  'unpack.c',
  'write.c',
)
core_deps += [cc.find_library('csv', has_headers: 'csv.h'), dependency('nettle'), dependency('zlib')]
