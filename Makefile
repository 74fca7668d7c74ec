# Each target installs what it needs. docs/development.md explains them.

PYTHON ?= python3
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
TAG ?= $(VERSION)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check
SANDBOX := $(BIN)/python -m sandbox
HELM ?= helm
IMAGE_PREFIX := $(if $(REGISTRY),$(REGISTRY:/=)/)oarlock
TRAINER_TAG := $(TAG)$(TORCH_BUILD:%=-%)
# A chart's version must be a semantic one, which an image's tag need not be.
CHART_VERSION := $(VERSION)$(if $(filter-out $(VERSION),$(TAG)),-tag-$(subst .,-,$(subst _,-,$(TAG))))

# The first that works: a docker client may have no engine behind it.
BUILDER ?= $(shell for tool in docker podman buildah; do $$tool info >/dev/null 2>&1 && echo $$tool && break; done)

export PYTHONPATH := $(CURDIR)/operator:$(CURDIR)/trainer_image

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help bench bench-gpu demo test test-slow lint docs generate lock up prometheus down images operator-image trainer-image chart push push-trainer venv venv-trainer peers

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "  make %-12s %s\n", $$1, $$2}'

demo: venv ## Train on a local cluster, kill a worker, and watch the job recover; without root, on processes
	@$(BIN)/python -m demo

test: peers ## Run the unit, trainer and short cluster suites
	$(BIN)/python -m pytest -m "not slow" $(ARGS)

test-slow: venv-trainer ## Run the long suites
	$(BIN)/python -m pytest -m slow $(ARGS)

bench: peers ## Measure recovery, the step, throughput, checkpoints and scale beside their baselines (needs root)
	@missed=0; for benchmark in recovery spares snapshots orders step throughput tokenising scale cli_start submit preflight; do $(BIN)/python -m benchmarks.$$benchmark || missed=1; done; \
	  for benchmark in checkpoint_stall bucket; do \
	    OMP_NUM_THREADS=1 $(BIN)/torchrun --standalone --nproc-per-node 2 -m benchmarks.$$benchmark || missed=1; done; exit $$missed

bench-gpu: peers ## Measure the step on one GPU beside its baselines, and run the GPU tests; ARGS=--small needs no GPU
	@missed=0; $(BIN)/python -m benchmarks.gpu $(ARGS) || missed=1; \
	  $(if $(filter --small,$(ARGS)),,OARLOCK_TEST_GPUS=1 $(BIN)/python -m pytest -m gpu tests/trainer tests/agent &&) exit $$missed

lint: venv-trainer docs ## Check style, types, layers, the chart, the manual's links and the generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	helm=$$($(SANDBOX) helm-path) && "$$helm" lint --strict charts/oarlock
	$(BIN)/python -m oarlock.api.generate --check
	$(BIN)/python -m dashboards --check
	$(BIN)/python requirements/lock.py --check

docs: venv ## Build the manual as a site in site/, and fail on a broken link
	$(BIN)/mkdocs build --strict

generate: venv ## Write the CRD, the reference page and the dashboards from their sources
	$(BIN)/python -m oarlock.api.generate
	$(BIN)/python -m dashboards

lock: venv-trainer ## Bring requirements/ in line with pyproject.toml; UPGRADE=1 also moves to newer versions
	$(BIN)/python requirements/lock.py --print > .venv/wanted.txt
	$(PIP) $(if $(UPGRADE),--upgrade --upgrade-strategy eager) -r .venv/wanted.txt
	$(BIN)/python requirements/lock.py

up: venv ## Start the local cluster with the operator, or update it after a change (needs root)
	@$(SANDBOX) up

prometheus: up ## Add a Prometheus that scrapes the operator to the local cluster
	@$(BIN)/python -m sandbox.prometheus

down: ## Stop the local cluster
	@if [ -x $(BIN)/python ]; then $(SANDBOX) down; fi

images: operator-image trainer-image ## Build both images; takes REGISTRY, TAG, TORCH_BUILD and more: see docs/images.md

need_builder = $(if $(BUILDER),,$(error building images needs a working docker, podman or buildah))
need_registry = $(if $(REGISTRY),,$(error name the registry, as in: make $@ REGISTRY=registry.example.com/team))

operator-image:
	$(need_builder)
	$(BUILDER) build --file operator/Dockerfile --tag $(IMAGE_PREFIX)/operator:$(TAG) \
	  $(OPERATOR_BASE_IMAGE:%=--build-arg BASE_IMAGE=%) $(BUILD_ARGS) .

trainer-image:
	$(need_builder)
	$(BUILDER) build --file trainer_image/Dockerfile --tag $(IMAGE_PREFIX)/trainer:$(TRAINER_TAG) \
	  $(TRAINER_BASE_IMAGE:%=--build-arg BASE_IMAGE=%) $(TORCH_BUILD:%=--build-arg TORCH_BUILD=%) $(BUILD_ARGS) .

chart: ## Package the chart into dist/, with the images in REGISTRY as its defaults
	$(need_registry)
	$(if $(shell command -v $(HELM)),,$(error packaging the chart needs helm 3.8 or newer on the PATH, or in HELM))
	@rm -rf dist/chart && mkdir -p dist && cp -R charts/oarlock dist/chart
	@sed -e 's|^imageRegistry: ""|imageRegistry: "$(REGISTRY:/=)"|' \
	  -e '/^trainerImage:/,/^  tag:/s|^  tag: ""|  tag: "$(if $(TORCH_BUILD),$(TRAINER_TAG))"|' \
	  charts/oarlock/values.yaml > dist/chart/values.yaml
	$(HELM) package dist/chart --version $(CHART_VERSION) --app-version $(TAG) --destination dist

push-trainer: $(if $(REGISTRY),trainer-image) ## Build and push only the trainer image, as for TORCH_BUILD=cu126
	$(need_registry)
	$(BUILDER) push $(PUSH_ARGS) $(IMAGE_PREFIX)/trainer:$(TRAINER_TAG)

# The chart goes last, so that it never names an image that is not there.
push: $(if $(REGISTRY),chart operator-image push-trainer) ## Build both images and the chart, and push them to REGISTRY
	$(need_registry)
	$(BUILDER) push $(PUSH_ARGS) $(IMAGE_PREFIX)/operator:$(TAG)
	$(HELM) push $(HELM_ARGS) dist/oarlock-$(CHART_VERSION).tgz oci://$(REGISTRY:/=)/charts
	@echo "Install with: helm install oarlock oci://$(REGISTRY:/=)/charts/oarlock" \
	  "--namespace oarlock-system --create-namespace --version $(CHART_VERSION)" $(HELM_ARGS)

# .venv keeps a copy of each file that it was installed from, so pip runs only when one has changed.
define install
@cmp -s $(1) .venv/$(notdir $(1)) || { echo "==> Installing $(1) into .venv" && $(PIP) --quiet $(2) && cp $(1) .venv/; }
endef

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	  || { echo "Oarlock needs Python 3.11 or newer: name one, as in make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

# A linked .venv is another checkout's, and must go on pointing at that one's code.
venv: $(BIN)/pip
	$(call install,requirements/operator.txt,--no-deps -r requirements/operator.txt)
	$(call install,requirements/cli.txt,--no-deps -r requirements/cli.txt)
	$(call install,requirements/dev.txt,--no-deps -r requirements/dev.txt)
	$(if $(shell readlink .venv),,$(call install,pyproject.toml,--no-deps --editable .))

venv-trainer: venv
	$(call install,requirements/trainer.txt,-r requirements/trainer.txt)

peers: venv-trainer
	$(call install,benchmarks/peers.txt,--no-deps --upgrade --target .venv/peers -r benchmarks/peers.txt)
