# Attached engines: Baton against the engines' own routers, in front of paced stand-ins.

BENCH_TARGETS += bench-attach-ttft

.PHONY: bench-attach bench-attach-ttft

# ATTACH_ONLY is a regular expression over ENGINE/TRACE/WORKERS/ROUTER, such as vllm/azure/slow/baton.
# The runs in ATTACH_RESULTS are not made again, so remove that file after a change.
# ATTACH_FLAGS may have -azure-requests, -azure-slowdown, the same for mooncake, -host-share, -time-limit and -screen-only.
ATTACH_RESULTS ?= bin/attachbench.jsonl

bench-attach: ## Measure goodput against vllm-router and sglang-router on MOONCAKE_TRACE=FILE, AZURE_TRACE=FILE or both (needs both on PATH)
	$(if $(MOONCAKE_TRACE)$(AZURE_TRACE),,$(error set MOONCAKE_TRACE or AZURE_TRACE to a trace file; docs/performance.md says where they are published))
	go test -C e2e/attachbench -tags peers -run '^TestGoodput$$' -timeout 4h -args \
		-mooncake '$(abspath $(MOONCAKE_TRACE))' -azure '$(abspath $(AZURE_TRACE))' \
		-results '$(abspath $(ATTACH_RESULTS))' -only '$(ATTACH_ONLY)' $(ATTACH_FLAGS)

bench-attach-ttft: ## Measure the time that a router and its sidecars add to an idle stand-in's first token
	go test -tags peers ./e2e/attachbench -run '^$$' -bench AddedTTFT -benchtime 200x
