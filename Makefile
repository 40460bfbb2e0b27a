PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test check peers

demo: $(VENV)/installed
	$(BIN)/hscdet demo

test: $(VENV)/installed
	$(BIN)/pytest -q

check: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The benchmarked peer libraries need a separate environment, because only OpenCV's contrib build has HOG.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --editable .
	.venv-peers/bin/pip uninstall --quiet --yes opencv-python-headless
	.venv-peers/bin/pip install --quiet opencv-contrib-python-headless dlib-bin spams-bin ksvd pycocotools
