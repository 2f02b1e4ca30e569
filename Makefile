PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
CDK := node_modules/.bin/cdk

# Nothing that make starts may find real credentials or call home.
OFFLINE := env AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing AWS_EC2_METADATA_DISABLED=true \
	CDK_DISABLE_CLI_TELEMETRY=true CDK_NOTICES=false JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION=1

.PHONY: install demo examples test test-fast lint generate synth lock control-plane

install: $(INSTALLED) $(CDK)

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock --editable .
	touch $@

$(CDK): package-lock.json
	npm ci --silent --no-audit --no-fund
	touch $@

demo: $(INSTALLED)
	@$(OFFLINE) $(BIN)/gpuscaler replay events/late-plugin

examples: $(INSTALLED)
	scripts/check-examples

# The end-to-end tests mostly wait, so two cores have room for three workers.
test: $(INSTALLED) $(CDK) control-plane
	$(OFFLINE) $(BIN)/pytest --numprocesses 3 --dist loadgroup

# tests/infra needs Node.js and tests/e2e a control plane, even to be collected or set up.
test-fast: $(INSTALLED)
	$(OFFLINE) $(BIN)/pytest --numprocesses 2 -m "not slow" --ignore tests/infra --ignore tests/e2e

control-plane:
	@scripts/get-control-plane

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(INSTALLED)
	$(BIN)/python -m scripts.kept_words
	$(BIN)/python -m scripts.settings_schema

synth: $(INSTALLED)
	$(OFFLINE) CDK_OUTDIR=cdk.out $(BIN)/python infra/app.py

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
