# Placement: its cost, its goodput on public traces, and its behaviour on a live cluster.

BENCH_TARGETS += bench-placement

.PHONY: bench-placement bench-placement-live bench-sharing bench-sharing-live compare-policies

bench-placement: ## Measure a placement decision and the simulator, up to 1,000 workers
	go test -p 1 -run '^$$' -bench 'Decision|Replay' ./internal/placement ./internal/cli/sim

bench-placement-live: ## Check predictions, plans and a slowed worker on a real cluster (5 minutes)
	go test ./e2e -run '^$$' -bench 'PlanAgainstCluster|SlowedWorker' -benchtime 1x

bench-sharing: ## Simulate a light team beside a greedy one, and offline work on a half-loaded fleet (5 minutes)
	go test ./internal/cli/sim -run '^$$' -bench 'GreedyNeighbour|OfflineFilling' -benchtime 1x -timeout 1h

bench-sharing-live: ## Measure the same on a real cluster (6 minutes)
	go test ./e2e -run '^$$' -bench 'GreedyNeighbour|OfflineFilling' -benchtime 1x -timeout 20m

POLICIES ?= latency,round-robin,least-load,cache-aware,kv-cost,weighted
# The slow worker is a decode worker, because every ratio has one.
PLAN_FLEETS := '' '--slow decode:0=3'

# Only these two policies ever choose a local prefill.
PLAN_POLICIES := '--policy $(POLICIES)' '--policy latency,kv-cost --local-prefill never'

# compare-on TRACE,TTFT
compare-on = for fleet in $(PLAN_FLEETS); do for admission in observe enforce; do for policies in $(PLAN_POLICIES); do \
	echo "== $(notdir $(1)) $$policies --admission $$admission $$fleet" >&2; \
	go run ./cmd/baton plan --trace '$(1)' --requests 6000 --workers 8 --slo-ttft $(2) --slo-tpot 40ms \
		$$policies --admission $$admission $$fleet --json || exit; \
	done; done; done

compare-policies: ## Simulate every policy and ratio of 8 workers on MOONCAKE_TRACE=FILE, AZURE_TRACE=FILE or both
	$(if $(MOONCAKE_TRACE)$(AZURE_TRACE),,$(error set MOONCAKE_TRACE or AZURE_TRACE to a trace file; docs/performance.md says where they are published))
	@$(if $(MOONCAKE_TRACE),$(call compare-on,$(MOONCAKE_TRACE),10s))
	@$(if $(AZURE_TRACE),$(call compare-on,$(AZURE_TRACE),1s))
