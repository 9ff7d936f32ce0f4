# Needs only Python and make: uv is fetched into .tools where it is not installed.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
SETUP := $(filter .tools/%,$(UV))
RUN := $(UV) run --quiet

.PHONY: run test test-model lint bench screenshots smoke install-check

run: $(SETUP)
	@$(UV) run mlxchat $(ARGS)

test: $(SETUP)
	$(RUN) pytest -q -n 3 --dist worksteal $(ARGS)

# Downloads SmolLM3-3B. The tests' conftest.py would hide the model cache and the Hub.
test-model: $(SETUP)
	$(RUN) pytest -v --noconftest tests/model/test_smollm3.py $(ARGS)

lint: $(SETUP)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

bench: $(SETUP)
	$(RUN) python -m benchmarks $(ARGS)

screenshots: $(SETUP)
	$(RUN) python -m scripts.screenshots

smoke: $(SETUP)
	$(RUN) python -m scripts.smoke $(ARGS)

install-check: $(SETUP)
	UV=$(UV) $(RUN) python -m scripts.install_check $(ARGS)

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
