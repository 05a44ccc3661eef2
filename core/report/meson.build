core_deps += dependency('nettle')
core_sources += files(
  'changes.c',
  'dataset.c',
  'digest.c',
  'einsum.c',
  'page.c',
  'references.c',
  'render.c',
  'render_csv.c',
  'render_html.c',
  'render_json.c',
  'render_junit.c',
  'render_markdown.c',
  'render_rows.c',
  'render_text.c',
  'report.c',
)
