# Placement: its cost, its goodput on public traces, and its behaviour on a live cluster.

BENCH_TARGETS += bench-placement

.PHONY: bench-placement bench-placement-live compare-policies

bench-placement: ## Measure a placement decision and the simulator, up to 1,000 workers
	go test -p 1 -run '^$$' -bench 'Decision|Replay' ./internal/placement ./internal/cli/sim

bench-placement-live: ## Check predictions, plans and a slowed worker on a real cluster (5 minutes)
	go test ./e2e -run '^$$' -bench 'PlanAgainstCluster|SlowedWorker' -benchtime 1x

POLICIES ?= latency,round-robin,least-load,cache-aware,kv-cost,weighted
PLAN_SETTINGS := '' '--slow prefill:1=3' '--local-prefill never' '--slow prefill:1=3 --local-prefill never' '--prefill 0 --decode 8'

# compare-on TRACE,TTFT
compare-on = for admission in observe enforce; do for setting in $(PLAN_SETTINGS); do \
	echo "== $(notdir $(1)) --admission $$admission $$setting"; \
	go run ./cmd/baton plan --trace '$(1)' --slo-ttft $(2) --slo-tpot 40ms --policy $(POLICIES) --admission $$admission $$setting || exit; \
	done; done

compare-policies: ## Simulate every policy on MOONCAKE_TRACE=FILE, AZURE_TRACE=FILE or both
	$(if $(MOONCAKE_TRACE)$(AZURE_TRACE),,$(error set MOONCAKE_TRACE or AZURE_TRACE to a trace file; docs/performance.md says where they are published))
	@$(if $(MOONCAKE_TRACE),$(call compare-on,$(MOONCAKE_TRACE),10s))
	@$(if $(AZURE_TRACE),$(call compare-on,$(AZURE_TRACE),1s))
