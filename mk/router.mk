BENCH_TARGETS += bench-router bench-parsers

# A Python with sglang-router installed. Without it bench-router measures Baton alone.
SGLANG_PYTHON ?=

.PHONY: bench-router bench-parsers

bench-router: build ## Measure tokens streamed per CPU second, beside sglang-router (SGLANG_PYTHON=its Python)
	go run ./router/internal/streambench --sglang-python '$(SGLANG_PYTHON)'
	go run ./router/internal/streambench --sglang-python '$(SGLANG_PYTHON)' --step 0 --tokens 500
	go run ./router/internal/streambench --sglang-python '$(SGLANG_PYTHON)' --streams 1 --step 5ms --tokens 400
	go test -run '^$$' -bench . ./router

bench-parsers: ## Time the parsers of tool calls and reasoning, at two lengths
	go test -run '^$$' -bench . -cpu 1 ./router/internal/format
