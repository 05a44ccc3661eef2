server_sources = files(
  'api/about.c', 'api/access.c', 'api/fields.c', 'api/library.c', 'api/lists.c', 'api/products.c',
  'api/reports.c', 'api/room.c', 'api/routes.c', 'api/submit.c',
  'daemon.c',
  'http/form.c', 'http/guests.c', 'http/listener.c', 'http/multipart.c', 'http/peer.c',
  'http/reply.c', 'http/request.c',
  'jobs/attempt.c', 'jobs/job.c', 'jobs/process.c', 'jobs/queue.c', 'jobs/recheck.c', 'jobs/sandbox.c',
  'jobs/turns.c', 'jobs/worker.c',
  'store/backup.c', 'store/baselines.c', 'store/blobs.c', 'store/changes.c', 'store/digest.c', 'store/disk.c',
  'store/heads.c', 'store/history.c', 'store/packing.c', 'store/retention.c', 'store/rows.c', 'store/runs.c',
  'store/space.c', 'store/sql.c', 'store/storage.c', 'store/stored.c', 'store/tokens.c', 'store/verify.c',
  'watch/log.c', 'watch/meters.c',
)
server_sources += custom_target('openapi', input: 'api/openapi.json', output: 'openapi.c', capture: true,
                                command: [embed_texts, 'openapi_source', '@INPUT@'])
server_deps = [core_dep, dependency('libmicrohttpd'), dependency('libseccomp'), dependency('nettle'),
               dependency('libxxhash'), dependency('libzstd'), dependency('sqlite3', version: '>= 3.38')]
server = static_library('server', server_sources, migrations, dependencies: server_deps)
server_dep = declare_dependency(link_with: server, include_directories: '.', dependencies: server_deps)
program_deps += server_dep
