core_sources += files(
  'einsum.c',
  'page.c',
  'render.c',
  'render_json.c',
  'render_rows.c',
  'render_text.c',
  'report.c',
)
