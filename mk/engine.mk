BENCH_TARGETS += bench-engine

.PHONY: bench-engine

bench-engine: ## Measure speculation, what window pools save, and the scheduler
	go test -tags integration -run '^$$' -bench Speculation -benchtime 5x ./internal/engine
	go test -run '^$$' -bench WindowSavings -benchtime 1x ./internal/engine
	go test -run '^$$' -bench . ./internal/engine/scheduler
