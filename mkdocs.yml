site_name: elsewise
site_description: Machine learning for causal inference
strict: true
validation: {anchors: warn, omitted_files: warn}
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [manual.css]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Start:
      - Ten minutes: index.md
      - which-method.md
      - assumptions.md
      - coming-from.md
      - limits.md
  - Guides:
      - guides/health.md
      - guides/campaign.md
      - guides/pricing.md
      - guides/teaching.md
      - guides/launch.md
      - guides/network.md
      - guides/audit.md
      - guides/recommender.md
  - Topics:
      - data.md
      - estimates.md
      - decisions.md
      - who-benefits.md
      - weighting-and-matching.md
      - neural.md
      - treatments.md
      - instruments.md
      - graphs.md
      - networks.md
      - time-and-sources.md
      - explanations.md
      - graph-explanations.md
      - fairness.md
      - recommendation.md
      - cluster.md
      - datasets.md
  - Reference:
      - methods.md
      - api.md
      - commands.md
      - saved-files.md
      - results.md
      - architecture.md
