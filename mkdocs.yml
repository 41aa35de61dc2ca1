site_name: Enactor
site_description: A self-hosted Python runtime for the actions of LLM agents.
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built pages also open as files
hooks: [scripts/reference.py]
watch: [CHANGELOG.md, src]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  icon:
    logo: material/gate
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.top
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that one link works on the site and in the repository.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      separator: '[\s\-_.,:!=\[\]()"`/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # for **options
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/approvals.md
      - guides/web-app.md
      - guides/spreadsheets.md
      - guides/triage.md
      - guides/existing-tools.md
      - guides/models.md
      - guides/frameworks.md
      - guides/evals.md
      - guides/debugging.md
      - guides/serve.md
      - guides/deploy.md
  - Concepts:
      - concepts/actions.md
      - concepts/gate.md
      - concepts/sandbox.md
      - concepts/durability.md
  - Reference:
      - Python API:
          - All names: reference/api.md
          - Agents: reference/api/agent.md
          - Sessions: reference/api/session.md
          - Tools: reference/api/tools.md
          - Policy and approvals: reference/api/gate.md
          - Errors: reference/api/errors.md
          - Models: reference/api/models.md
          - Evals: reference/api/evals.md
          - Integrations: reference/api/integrations.md
      - Command line:
          - reference/cli.md
          - reference/config.md
          - reference/command-line.md
      - Agents and models:
          - reference/agents.md
          - reference/modes.md
          - reference/models.md
          - reference/images.md
          - reference/evals.md
      - Tools:
          - reference/tools.md
          - reference/mcp.md
          - reference/openapi.md
          - reference/skills.md
          - reference/integrations.md
      - Approvals and records:
          - reference/approvals.md
          - reference/untrusted-text.md
          - reference/journal.md
          - reference/traces.md
      - Running code:
          - reference/sessions.md
          - reference/sandbox.md
          - reference/workspaces.md
          - reference/network.md
          - reference/backends.md
      - Server:
          - reference/server.md
          - reference/rest.md
      - reference/limits.md
  - Project:
      - benchmarks.md
      - architecture.md
      - contributing.md
      - changelog.md
