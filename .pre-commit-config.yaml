# The hooks use the tools in .venv, at the versions in requirements.lock. Run `make install` first.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff-check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff-format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types: [python]
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
