# A released migration never changes: add a file, and list it last.
embed_texts = find_program('embed')
migrations = custom_target('migrations', output: 'migrations.c', capture: true,
                           input: files('001-start.sql', '002-history.sql'),
                           command: [embed_texts, 'migrations', '@INPUT@'])
