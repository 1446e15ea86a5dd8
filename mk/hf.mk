BENCH_TARGETS += bench-tokenizer bench-templates bench-grammar
RACE_PACKAGES += internal/hf/tokenizer internal/grammar

.PHONY: bench-tokenizer bench-templates bench-grammar text-fixtures schema-fixtures

bench-tokenizer: ## Compare the tokenizer with Hugging Face's, on one thread (TEXT_MODEL=id or folder)
	go test -tags integration -run '^$$' -bench Encode -cpu 1 ./internal/hf/text

bench-templates: ## Time the rendering of a short chat and of an agent's
	go test -run '^$$' -bench Render -cpu 1 ./internal/hf/chat

bench-grammar: ## Time token masks on a vocabulary of 150,000 tokens
	go test -run '^$$' -bench . -cpu 1 ./internal/grammar

text-fixtures: ## Rewrite the expected token ids and prompts from tokenizers, transformers and Jinja2
	python3 -B tools/textref/fixtures.py

schema-fixtures: ## Rewrite the test schemas from Pydantic and Zod (needs npm)
	python3 tools/schemas/from_pydantic.py > internal/grammar/testdata/pydantic.json
	dir=$$(mktemp -d); trap 'rm -r "$$dir"' EXIT; cp tools/schemas/from_zod.mjs "$$dir"; \
	npm install --silent --prefix "$$dir" zod@4.6.7; node "$$dir/from_zod.mjs" > internal/grammar/testdata/zod.json
