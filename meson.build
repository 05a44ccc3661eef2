project('lockstep', 'c', version: '0.2.0', meson_version: '>= 1.0',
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

# A wheel carries its libraries. The shared libarchive needs libxml2, and so 30 MB of ICU, for a format that we
# do not read; from the static one the linker takes only what we use.
libarchive = dependency('libarchive')
if get_option('static_libarchive')
  libarchive = [libarchive.partial_dependency(compile_args: true), cc.find_library('archive', static: true),
                declare_dependency(link_args: '-Wl,--gc-sections')]
  foreach name : ['bz2', 'lzma', 'zstd', 'nettle', 'z']
    libarchive += cc.find_library(name)
  endforeach
endif

# Linked from the system's own folder if it is there, so that the program gets no RPATH.
openblas = dependency('openblas')
system_openblas = cc.find_library('openblas', required: false)
if system_openblas.found()
  openblas = [openblas.partial_dependency(compile_args: true), system_openblas]
endif

core_includes = [include_directories('core')]
core_deps = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('jansson'),
  libarchive,
  dependency('libpcre2-8'),
  dependency('libprotobuf-c'),
  dependency('libutf8proc'),
  dependency('libxxhash'),
  openblas,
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

if get_option('wheel')
  subdir('python')
else
  lockstep = executable('lockstep', program_sources, dependencies: program_deps, install: true)
  custom_target('manual', output: 'lockstep.1', command: [lockstep, 'help', '--man'], capture: true,
                install: true, install_dir: get_option('mandir') / 'man1')
  subdir('tests')
endif
