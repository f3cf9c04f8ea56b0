PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEMO := .venv-demo
TOOLS := .venv-tools
BUILD_INPUTS := setup.cfg setup.py $(wildcard edgesdk/csrc/*.h edgesdk/csrc/*/*.[ch])
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Versions that cannot share an environment get a folder each. Where one has no wheel, its tests skip.
install_apart = test -d $(VENV)/$(1) || $(BIN)/pip install --quiet --no-deps --target $(VENV)/$(1) $(2)

.PHONY: demo install test test-full lint bench wheels library

demo: $(DEMO)/installed
	$(DEMO)/bin/edgesdk convert edgesdk/demo/steel.onnx --frame 640x320 -o build/demo/steel.edge
	$(DEMO)/bin/edgesdk demo --bundle build/demo/steel.edge --save build/demo

$(DEMO)/installed: $(BUILD_INPUTS)
	test -x $(DEMO)/bin/python || $(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable '.[convert]'
	touch $@

install: $(VENV)/installed

# Ultralytics, YOLOv5, RF-DETR, anomalib and SAHI are peers that the tests compare with. edgesdk does not depend on them.
$(VENV)/installed: $(BUILD_INPUTS) tests/requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' --requirement tests/requirements.txt
	$(BIN)/pip install --quiet --no-deps sahi==0.12.8 trackers==2.6.1
	$(call install_apart,peers,yolov5==7.0.14)
	$(call install_apart,rfdetr,rfdetr==1.13.0 pydantic==2.14.4 pydantic_core==2.50.5 typing-inspection annotated-types)
	-$(call install_apart,anomalib,--requirement tests/converters/importers/anomalib.txt)
	-$(call install_apart,tensorrt/8.6,tensorrt-bindings==8.6.1)
	-$(call install_apart,tensorrt/10.3,tensorrt-cu12-bindings==10.3.0)
	-$(call install_apart,tensorrt/11.4,tensorrt-cu13-bindings==11.4.0.106)
	-$(call install_apart,tensorrt/cuda12,cuda-bindings==12.9.11)
	touch $@

test: install
	$(PYTEST) -m 'not slow'

test-full: test
	$(PYTEST) -m slow --durations 15

# mypy does not follow package_dir, so it reads the package through a folder of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/types/edgesdk && mkdir -p build/types/edgesdk
	ln -s $(abspath $(wildcard edgesdk/*) converters runtimes) build/types/edgesdk/
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --package edgesdk
	cd build/types && $(abspath $(BIN))/lint-imports --no-cache ../../pyproject.toml

bench: install
	$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements.txt
	$(BIN)/python -m benchmarks.peers

wheels library: $(TOOLS)/installed
	$(TOOLS)/bin/python -m tools.$@

$(TOOLS)/installed: tools/requirements.txt
	test -x $(TOOLS)/bin/python || $(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet --requirement tools/requirements.txt
	touch $@
