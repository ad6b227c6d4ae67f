PYTHON ?= python$(shell cat .python-version)
DATA ?= ../shared/data
BIN := .venv/bin

.PHONY: demo test quick-test coverage lint lock messages model networks backbone context twin quality

demo: .venv/.station
	$(BIN)/edge demo

# Two processes of one thread each, because idle threads that spin would slow both.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test: .venv/.development
	$(PYTEST)

quick-test: .venv/.development
	$(PYTEST) -m "not slow"

coverage: .venv/.development
	$(PYTEST) --cov --cov-report term --cov-report html:build/coverage

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Rewrites the lock files from pyproject.toml. UPGRADE=--upgrade also moves every pin to its latest release.
COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --system-certs --universal --generate-hashes \
	--python-version $(shell cat .python-version) --custom-compile-command "make lock" $(UPGRADE)

lock: | .venv/.development
	$(COMPILE) --extra sync --output-file requirements/station.txt
	$(COMPILE) --all-extras --constraints requirements/station.txt --output-file requirements/development.txt

# Updates the translation catalogues, and lists the strings that they lack.
messages: .venv/.development
	$(BIN)/python -m edge.i18n.catalogs

# Rebuilds the model files in stages. Each stage resumes, and docs/evaluation/model-card.md describes them.
model: .venv/.development
	$(MAKE) networks backbone context quality

NETWORK_SETS = $(addprefix $(DATA)/,lesions canopy young-paddy on-paper clutter)
BOX_OPTIONS = --boxes train/model-labelled.csv --shrink-boxes 0.75 --seed 1 --threads 1
FIT = $(BIN)/train fit $(BOX_OPTIONS) --label sheath_blight_or_rot=sheath_blight

networks: .venv/.development
	$(FIT) $(NETWORK_SETS) --out runs/first --steps 8000
	$(FIT) $(NETWORK_SETS) $(DATA)/other-site --out runs/held-out --start-from runs/first --steps 6000
	$(BIN)/train export runs/held-out
	$(FIT) $(NETWORK_SETS) $(DATA)/other-site --out runs/networks --start-from runs/held-out --steps 6000 --validation 0
	$(BIN)/train export runs/networks

backbone: .venv/.development
	$(BIN)/train backbone edge

# BASE is the model whose proposal network and patch classifier are kept.
BASE ?= runs/networks/model.onnx
TWIN_SETS = $(NETWORK_SETS) $(addprefix $(DATA)/,other-site fixed-camera field-frames no-rice lesion-masks)
NOT_BLAST_LABELS = $(foreach name,no_blast false_smut planthopper sheath_blight_or_rot tungro,--label $(name)=not_blast)
CONTEXT = $(BIN)/train context --base $(BASE) $(BOX_OPTIONS) $(NOT_BLAST_LABELS) --label no_rice=no_rice \
	--label wheat_stripe_rust=ignore --by-plot canopy --limit on-paper 130 --limit clutter 90

context: .venv/.development
	$(CONTEXT) $(TWIN_SETS) $(DATA)/leaf-crops --run runs/context --out edge/default.onnx

# The twin never sees leaf-crops, so its figures there estimate those for a new source.
twin: .venv/.development
	$(CONTEXT) $(TWIN_SETS) --run runs/twin --out runs/twin/model.onnx

QUALITY_SETS = $(addprefix $(DATA)/,lesions canopy other-site young-paddy on-paper clutter leaf-crops field-frames \
	fixed-camera no-rice)
WIDE_VIEW_OPTIONS = $(addprefix --wide-view ,canopy young-paddy fixed-camera field-frames)

quality: .venv/.development
	$(BIN)/train quality $(QUALITY_SETS) $(WIDE_VIEW_OPTIONS) --threads 1 --out edge/quality.onnx

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# .venv/.station and .venv/.development record that the lock file of that name is installed.
.venv/.station .venv/.development: .venv/.%: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --require-hashes --requirement $<
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
