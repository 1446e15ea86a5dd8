# Benchmarks of a whole cluster and of its KV link.

BENCH_TARGETS += bench-transfer bench-cluster

.PHONY: bench-transfer bench-cluster

bench-transfer: ## Measure KV transfer between two processes beside a plain TCP copy
	go test ./kvtransfer -run '^$$' -bench BesidePlainTCP -benchtime 21x

bench-cluster: ## Measure what splitting adds to a request, and what an idle cluster costs
	go test ./e2e -run '^$$' -bench WhatSplittingAdds -benchtime 15x
	go test ./e2e -run '^$$' -bench IdleCluster -benchtime 3x
