core_sources += files(
  'archive.c',
  'bundle.c',
  'dataset.c',
  'folder.c',
  'json_tensors.c',
  'json_values.c',
  'npy.c',
  'safetensors.c',
  'write.c',
)
core_deps += dependency('nettle')
