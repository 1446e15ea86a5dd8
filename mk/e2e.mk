SOAK_TIME ?= 10m
SOAK_SEED ?= 1

.PHONY: soak

soak: ## Strike a real 2+2 cluster at random for SOAK_TIME (10m), checking every token
	go test -tags soak -count=1 -timeout 0 -v -run '^TestSoak$$' ./e2e -soak.time=$(SOAK_TIME) -soak.seed=$(SOAK_SEED)
