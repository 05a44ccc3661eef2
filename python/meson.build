python = import('python').find_installation(pure: false)
package = python.get_install_dir() / 'lockstep_onnx'

executable('lockstep', program_sources, dependencies: program_deps, link_args: '-s', install: true,
           install_dir: package / 'bin')
python.install_sources(
  'lockstep_onnx/__init__.py',
  'lockstep_onnx/__main__.py',
  'lockstep_onnx/_files.py',
  'lockstep_onnx/_form.py',
  'lockstep_onnx/_hooks.py',
  'lockstep_onnx/_local.py',
  'lockstep_onnx/_output.py',
  'lockstep_onnx/_remote.py',
  'lockstep_onnx/_report.py',
  'lockstep_onnx/py.typed',
  subdir: 'lockstep_onnx')
