foreach name : ['base', 'likeness', 'lane', 'stepper', 'tensor']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka]))
endforeach
