# Every target sets up what it needs, in .venv. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
EXTRAS = postgres,server,encryption,langgraph,openai-agents,pydantic-ai,claude-agent-sdk
# ADK needs older releases of some packages than constraints.txt pins, so it has an environment of its own.
ADK = $(VENV)-adk
COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade
comma = ,

# The tests and benchmarks start hundreds of processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: upstream-agents upstream-langgraph demo test lint torture bench constraints test-adk upstream-adk bench-adk

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(if $(CI),,-m "not slow") $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

torture: $(VENV)/.dev
	TURNLOG_TORTURE=full $(BIN)/python -m pytest -q -s --timeout 0 tests/torture $(ARGS)

upstream-agents: $(VENV)/.dev
	$(BIN)/python tests/upstream/agents_suite.py $(ARGS)

upstream-langgraph: $(VENV)/.dev
	$(BIN)/python tests/upstream/langgraph_suite.py $(ARGS)

bench: $(VENV)/.bench $(if $(ARGS),,bench-adk)
	$(BIN)/python -m benchmarks $(ARGS)

test-adk: $(ADK)/.dev
	$(ADK)/bin/python -m pytest -q -p no:asyncio tests/integrations/google_adk tests/test_docs.py -k "google_adk or google-adk" $(ARGS)
	$(ADK)/bin/mypy src/turnlog/integrations/google_adk/*.py

upstream-adk: $(ADK)/.dev
	$(ADK)/bin/python tests/upstream/adk_suite.py $(ARGS)

bench-adk: $(ADK)/.dev
	$(ADK)/bin/python -m benchmarks.google_adk $(ARGS)

constraints: $(VENV)/.uv
	$(COMPILE) $(addprefix --extra ,$(subst $(comma), ,$(EXTRAS))) --group dev --group bench pyproject.toml \
		--output-file constraints.txt
	$(COMPILE) --extra google-adk --extra postgres --group adk pyproject.toml --output-file constraints-adk.txt

$(ADK)/.dev: $(VENV)/.uv pyproject.toml constraints-adk.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(ADK)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(ADK)/bin/python --constraint constraints-adk.txt \
		--editable '.[google-adk,postgres]' --group adk
	touch $@

$(VENV)/.uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	touch $@

$(VENV)/.core: $(VENV)/.uv pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.uv pyproject.toml constraints.txt
	$(INSTALL) --editable '.[$(EXTRAS)]' --group dev
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	touch $@
