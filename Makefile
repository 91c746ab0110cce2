LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod))

# Each package that uses go-redis has 1,600 wrappers of its methods compiled. Without inlining, that takes a third of the time.
QUICK_BUILD := GOFLAGS="$$GOFLAGS '-gcflags=github.com/everwarm/everwarm/...=-l -dwarf=false'"

DURATION ?= 10m
SEED ?= 1
FAULT_RUN = go test ./test/consistency -v -run '^$$' -benchtime 1x -timeout 0 -seed $(SEED)

.PHONY: help demo test versions bench soak drills lint servers

help:
	@echo 'make demo     Run the demo on private servers (flags go in ARGS="...")'
	@echo 'make test     Run every test'
	@echo 'make versions Test on other versions of the servers, which micromamba installs (ARGS=oldest runs one set)'
	@echo 'make bench    Measure against the peers (ROW=name runs one row; ARGS=-list names them)'
	@echo 'make soak     Check the promises under random faults (DURATION=10m SEED=1)'
	@echo 'make drills   Measure three outages'
	@echo 'make lint     Run gofmt, go vet and golangci-lint'
	@echo 'make servers  Install Redis and Postgres if they are missing'

# The demo is built first, since go run reports a failure after Ctrl-C even if its program ends cleanly.
demo: servers
	@go build -o bin/reader-demo ./cmd/reader-demo
	@exec bin/reader-demo $(ARGS)

# Otherwise each program that has the race detector sleeps for a second as it exits.
test: export GORACE := atexit_sleep_ms=0

# The consistency tests run alone, since their many processes would starve the tests beside them.
test:
	@scripts/install-missing redis postgres chromium
	$(QUICK_BUILD) go test -race -vet=off $$(go list ./... | grep -v /test/consistency)
	$(QUICK_BUILD) go test -race -vet=off ./test/consistency

versions:
	@$(QUICK_BUILD) scripts/versions $(ARGS)

bench: servers
	@go build -C bench -o ../bin/bench .
	@bin/bench $(if $(ROW),-row $(ROW)) $(ARGS)

soak: servers
	$(FAULT_RUN) -bench Soak -soak $(DURATION) $(ARGS)

drills: servers
	$(FAULT_RUN) -bench Drill$(DRILL) $(ARGS)

lint: $(LINT)
	@files=$$(gofmt -l .) && [ -z "$$files" ] || { echo "Run gofmt -w on:"; echo "$$files"; exit 1; }
	for module in $(MODULES); do \
		(cd $$module && export $(QUICK_BUILD) && go vet ./... && "$(CURDIR)/$(LINT)" run --allow-parallel-runners ./...) || exit 1; \
	done

servers:
	@scripts/install-missing redis postgres

$(LINT):
	GOBIN="$(CURDIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@
