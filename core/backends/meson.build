# The library is found and loaded at run time, so building needs nothing of it.
if get_option('onnxruntime').disabled()
  core_sources += files('absent.c')
else
  core_sources += files('onnxruntime.c')
  core_deps += cc.find_library('dl', required: false)
endif
