core_sources += files(
  'boxes.c',
  'decoding.c',
  'detector.c',
  'gate.c',
  'generation.c',
  'labels.c',
  'masks.c',
  'outputs.c',
  'pooled.c',
  'shortlist.c',
  'support.c',
  'workload.c',
)
