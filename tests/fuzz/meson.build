fuzz_targets = files('model.c', 'mutate.c', 'pair.c', 'targets.c')
executable('replay', 'replay.c', fuzz_targets, dependencies: core_dep)
executable('allocations', 'allocations.c', dependencies: core_dep,
           link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free')

if cc.get_id() == 'clang'
  executable('fuzzer', 'libfuzzer.c', fuzz_targets, dependencies: core_dep, link_args: '-fsanitize=fuzzer',
             build_by_default: false)
  executable('requests', 'requests.c', dependencies: server_dep, link_args: '-fsanitize=fuzzer',
             build_by_default: false)
endif
