project('lockstep', 'c', version: '0.1.0', meson_version: '>= 1.0',
        default_options: ['c_std=c11', 'warning_level=2', 'optimization=2', 'debug=false'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version()),
  # Fused multiply-adds would make results depend on which clone of a kernel runs.
  '-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math',
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes',
  '-Wno-missing-field-initializers',
  get_option('portable') ? ['-DLOCKSTEP_PORTABLE'] : [],
  language: 'c')

core_includes = [include_directories('core')]
core_deps = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('jansson'),
  dependency('libarchive'),
  dependency('libpcre2-8'),
  dependency('libprotobuf-c'),
  dependency('libutf8proc'),
  dependency('libxxhash'),
  dependency('openblas'),
]

# Each folder adds to core_sources, and to core_deps if it alone needs a library.
core_sources = []
subdir('proto')
subdir('static')
subdir('core')
core = static_library('core', core_sources, include_directories: core_includes, dependencies: core_deps)
core_dep = declare_dependency(link_with: core, include_directories: core_includes, dependencies: core_deps)

program_sources = []
program_deps = [core_dep]
subdir('migrations')
subdir('server')
subdir('cli')

lockstep = executable('lockstep', program_sources, dependencies: program_deps, install: true)
custom_target('manual', output: 'lockstep.1', command: [lockstep, 'help', '--man'], capture: true,
              install: true, install_dir: get_option('mandir') / 'man1')

subdir('tests')
