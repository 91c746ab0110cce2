DURATION ?= 10m
SEED ?= 1
FAULT_RUN = go test ./test/consistency -v -run '^$$' -benchtime 1x -timeout 0 -seed $(SEED)

.PHONY: soak drills

soak:
	@scripts/install-missing redis postgres
	$(FAULT_RUN) -bench Soak -soak $(DURATION) $(ARGS)

drills:
	@scripts/install-missing redis postgres
	$(FAULT_RUN) -bench Drill$(DRILL) $(ARGS)
