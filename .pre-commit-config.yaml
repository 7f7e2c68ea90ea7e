# The hooks use the project's own environment, so they are the versions that CI runs.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types_or: [python, markdown]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, files: ^src/, pass_filenames: false}
      - {id: imports, name: import contract, entry: .venv/bin/lint-imports, language: system, files: ^src/, pass_filenames: false}
