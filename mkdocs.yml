site_name: riskstream
site_description: Fraud and credit decisions on Kafka streams
site_dir: build/site
# Pages are plain .html files, so the site also works from a folder.
use_directory_urls: false
hooks: [docs/generate/contributing_hook.py]
exclude_docs: |
  /generate/
  __pycache__/

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  icon:
    logo: material/pulse
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
extra:
  generator: false
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - start/payments.md
      - start/loans.md
      - start/concepts.md
      - start/glossary.md
  - Guides:
      - Events:
          - guides/mapping.md
          - guides/features.md
          - guides/streams.md
          - guides/outcome-windows.md
          - guides/labels.md
      - Policy:
          - guides/rules.md
          - guides/lists.md
          - guides/decision-tables.md
          - guides/checks.md
          - guides/tuning.md
          - guides/experiments.md
      - Recipes:
          - guides/account-takeover.md
          - guides/mule-accounts.md
          - guides/card-testing.md
          - guides/spending-limits.md
      - Models:
          - guides/training.md
          - guides/own-models.md
          - guides/backtests.md
          - guides/drift.md
          - guides/retraining.md
          - guides/early-labels.md
          - guides/networks.md
          - guides/hardening.md
      - Lending:
          - guides/credit.md
          - guides/notices.md
          - guides/credit-models.md
          - guides/federation.md
          - guides/scorecards.md
          - guides/pricing-rules.md
          - guides/fair-lending.md
          - guides/evidence.md
          - guides/data-sources.md
          - guides/graph.md
          - guides/documents.md
          - guides/text.md
      - Python:
          - guides/python.md
          - guides/plugins.md
      - API and console:
          - guides/api.md
          - guides/console.md
          - guides/search.md
          - guides/reviews.md
          - guides/verdicts.md
          - guides/reports.md
          - guides/sql.md
          - guides/assistants.md
          - guides/webhooks.md
          - guides/changes.md
  - Operate:
      - Deploy:
          - operate/running.md
          - operate/connecting.md
          - operate/single-sign-on.md
          - operate/doctor.md
          - operate/docker.md
          - operate/kubernetes.md
          - operate/triton.md
          - operate/gpu.md
          - operate/capacity.md
          - operate/redis-cluster.md
      - Keep it running:
          - operate/monitoring.md
          - operate/alerts.md
          - operate/failures.md
          - operate/neighbours.md
          - operate/dead-letters.md
          - operate/backup.md
      - Compliance:
          - operate/audit.md
          - operate/privacy.md
  - Reference:
      - reference/commands.md
      - reference/project-file.md
      - reference/python.md
      - reference/aggregates.md
      - reference/rule-language.md
      - reference/files.md
      - reference/records.md
      - reference/archive.md
      - reference/environment.md
      - reference/permissions.md
      - reference/performance.md
      - reference/benchmarks.md
  - Internals:
      - internals/architecture.md
      - internals/code-map.md
      - internals/contributing.md
      - internals/delivery.md
      - internals/drift-detection.md
      - internals/stored-formats.md
