core_sources += files('builder.c', 'order.c', 'plan.c', 'step.c', 'stepper.c', 'store.c')
