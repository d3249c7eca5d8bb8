# Each target sets up what it needs. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many commands that the tests start would compile fallow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-clusters lint clean

demo: .venv/installed
	rm -rf demo-output && mkdir demo-output
	export FALLOW_HOME="$(CURDIR)/demo-output/state" PATH="$(CURDIR)/$(BIN):$$PATH" && \
	fallow run --file examples/logistic/campaign.toml --cluster local && \
	fallow results demo --out demo-output/results.csv && \
	python examples/logistic/table.py demo-output/results.csv
	@echo "A row for each task is in demo-output/results.csv."

test: .venv/installed-pybatsim
	$(BIN)/pytest -n 3 --dist worksteal -m "not slurm and not oar and not ssh and not slow_disk"

# Needs root, on Debian.
test-clusters: .venv/installed-test
	testbeds/run-tests
	testbeds/slow-disk $(BIN)/pytest -m slow_disk tests/file_server

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

clean:
	rm -rf .venv .tools demo-output

# Debian's Python comes without the part that puts pip into an environment; its own pip can fill one all the same.
$(BIN)/pip:
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install pip; }

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Without its dependencies, since it pins a pyzmq that has no wheel for Python 3.11. The test extra has them.
.venv/installed-pybatsim: .venv/installed-test
	$(BIN)/pip install --quiet --no-deps pybatsim==3.2.1
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@ .venv/installed
