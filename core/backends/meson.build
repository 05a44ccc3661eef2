# Only the header is needed to build: the library is loaded at run time, from beside it by default.
fs = import('fs')
onnxruntime_roots = [fs.expanduser('~/.cache/lockstep/onnxruntime'), '/usr/local', '/usr']
if get_option('onnxruntime_root') != ''
  onnxruntime_roots = [get_option('onnxruntime_root')]
endif

onnxruntime_dep = dependency('', required: false)
foreach root : get_option('onnxruntime').disabled() ? [] : onnxruntime_roots
  foreach folder : ['include', 'include/onnxruntime', 'include/onnxruntime/core/session']
    if not onnxruntime_dep.found() and fs.is_file(root / folder / 'onnxruntime_c_api.h')
      message('onnxruntime: found in', root)
      # libarchive brings the system's libstdc++ into the process first, and conda-forge's build needs
      # its own newer one. Only the old kind of search path also applies to what libraries load.
      own_libstdcxx = fs.is_file(root / 'lib/libstdc++.so.6')
      onnxruntime_dep = declare_dependency(
        link_args: own_libstdcxx ? ['-Wl,--disable-new-dtags', '-Wl,-rpath,' + root / 'lib'] : [],
        compile_args: ['-isystem' + root / folder,
                       '-DONNXRUNTIME_LIBRARY="@0@"'.format(root / 'lib/libonnxruntime.so')],
        dependencies: cc.find_library('dl', required: false))
    endif
  endforeach
endforeach
get_option('onnxruntime').require(onnxruntime_dep.found(),
  error_message: 'run tests/install-onnxruntime, or set -Donnxruntime_root to its folder')

if onnxruntime_dep.found()
  core_sources += files('onnxruntime.c')
  core_deps += onnxruntime_dep
else
  core_sources += files('absent.c')
endif
