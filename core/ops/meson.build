subdir('math')
subdir('layout')
subdir('nn')
