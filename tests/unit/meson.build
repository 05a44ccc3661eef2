foreach name : ['base', 'likeness', 'lane', 'stepper', 'tensor']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka]))
endforeach
test('sandbox', executable('test_sandbox', 'test_sandbox.c', dependencies: [server_dep, cmocka]))
