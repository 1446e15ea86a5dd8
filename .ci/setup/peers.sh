# The routers of vLLM and SGLang, which check the stand-in engines and are the benchmark's baselines.
# They get an environment of their own, so that their dependencies cannot move the others' versions.
need python3
once python3 -m venv "$TOOLS/peers"
once "$TOOLS/peers/bin/python" -m pip install --quiet --disable-pip-version-check vllm-router==0.1.17 sglang-router==0.3.2
ln -sf "$TOOLS"/peers/bin/{vllm-router,sglang-router} "$TOOLS/bin/"
