core_sources += files(
  'borrowed.c',
  'culprit.c',
  'difference.c',
  'fingerprint.c',
  'guessed.c',
  'inquiry.c',
  'solved.c',
  'wording.c',
)
