cmocka = dependency('cmocka', required: false)
if cmocka.found()
  subdir('unit')
endif

executable('evaluate', 'bench/evaluate.c', dependencies: core_dep, build_by_default: false)
subdir('fuzz')
