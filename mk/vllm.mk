.PHONY: test-vllm

# The engines get this process's environment, and ENGINE_ARGS after their own arguments.
test-vllm: ## Run sidecars and a router in front of real vLLM engines: VLLM=path/to/vllm [ENGINE_ARGS=...]
	@command -v "$(VLLM)" >/dev/null || { echo 'give the vllm command to test, as in: make test-vllm VLLM=.venv/bin/vllm' >&2; exit 2; }
	E2E_VLLM="$$(realpath -s "$$(command -v "$(VLLM)")")" go test -tags realvllm -count=1 -timeout 1h -v ./e2e/realvllm
