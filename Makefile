# Each target builds the environment that it needs: with uv if it is there, else venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(shell command -v uv 2>/dev/null)
INSTALL := $(if $(UV),$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python,\
	$(BIN)/python -m ensurepip >/dev/null && $(BIN)/python -m pip install --quiet)
# The tests start hundreds of processes, each of which would else compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest test-model lint docs bench constraints

demo: $(VENV)/.plain
	@$(BIN)/enactor demo

test: $(VENV)/.quick
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: $(VENV)/.full
	$(BIN)/python -m pytest -q -m slow -n 3 --dist worksteal

# The oldest Pydantic AI that pyproject.toml admits, laid over the newest.
OLDEST = $(shell sed -n 's/.*"pydantic-ai-slim\[anthropic,openai\]>=\([0-9.]*\),.*/\1/p' pyproject.toml)
test-oldest: $(VENV)/.quick
	$(INSTALL) --no-deps --upgrade --target $(VENV)/oldest pydantic-ai-slim==$(OLDEST) pydantic-graph==$(OLDEST)
	PYTHONPATH=$(abspath $(VENV))/oldest $(BIN)/python -m pytest -q tests/models tests/integrations/test_pydantic_ai.py

# Needs llama.cpp on PATH, or BASE_URL of a server that is running.
test-model: $(VENV)/.full
	$(BIN)/python -m benchmarks.real_model.smoke $(BASE_URL)

lint: $(VENV)/.full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Strict: a broken link or anchor fails, and so does a page that mkdocs.yml does not list.
docs: $(VENV)/.docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

bench: $(VENV)/.full
	$(BIN)/python -m benchmarks.latency

constraints:
	uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-header \
		--no-annotate --output-file constraints.txt pyproject.toml

$(BIN)/python:
	$(if $(UV),$(UV) venv --quiet --python $(if $(filter python3,$(PYTHON)),'>=3.11',$(PYTHON)),\
		$(PYTHON) -m venv) $(VENV)

$(VENV)/.plain: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.quick: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[bench,data,dev,dspy,gemini,langchain,openai-agents,postgres,smolagents,web]'
	@touch $@ $(VENV)/.plain

# The reference is made by importing the server and each integration.
$(VENV)/.docs: $(VENV)/.quick
	$(INSTALL) --constraint constraints.txt --editable '.[docs]'
	@touch $@

# Ray and ONNX Runtime come late to each new Python, so `make test` does without them.
$(VENV)/.full: $(VENV)/.quick
	$(INSTALL) --constraint constraints.txt --editable '.[embeddings,ray]'
	@touch $@
