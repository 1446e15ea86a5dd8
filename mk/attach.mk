CI_TARGETS += test-peers
RACE_PACKAGES += internal/attach internal/testkit/standin
BENCH_TARGETS += bench-standin

.PHONY: test-peers bench-standin

test-peers: ## Put vLLM's and SGLang's routers in front of the stand-in engines (needs both on PATH)
	go test -tags peers -count 1 ./e2e/peers

bench-standin: ## Measure the processor time that a stand-in engine takes for a token
	go test -run '^$$' -bench . ./internal/testkit/standin/vllm
