PYTHON ?= python3
BIN := .venv/bin
# Tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint servers benchmarks

# A sales report from a JSON Lines file. It installs every extra, for the manual's examples.
demo: .venv/installed-all
	@docs/examples/demo.sh $(BIN)

# Tests that need a server which cannot be installed are skipped, and listed at the end.
test: .venv/installed-dev servers
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks.everyday

servers:
	@{ command -v mongod && command -v mongodump; } >/dev/null \
		|| .ci/install-mongodb ~/.cache/aggpipe/mongodb >/dev/null \
		|| echo "MongoDB could not be installed; that takes Linux and micromamba."

# Most modules of the dependencies are never imported, so pip need not compile them.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	@touch $@
