# Linters, code generators, and the client that the end-to-end tests use.
conda_install buf=1.66.0 golangci-lint=2.12.2
ln -sf "$CONDA_DIR"/bin/{buf,golangci-lint} "$TOOLS/bin/"
go_install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
go_install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
pip_install ruff==0.17.8 mypy==2.5.0 openai==3.76.1
