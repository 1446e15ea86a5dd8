BENCH_TARGETS += bench-transfer

.PHONY: bench-transfer
bench-transfer: ## KV transfer between two processes, beside a plain TCP copy
	go test ./kvtransfer -run '^$$' -bench BesidePlainTCP -benchtime 21x
