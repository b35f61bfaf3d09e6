.PHONY: demo test lint

demo:
	@cargo run --bin filedge-demo

# `make test FILTER=compact` runs the tests whose names contain "compact".
test:
	scripts/install-tools
	cargo build --workspace
	scripts/with-services cargo test --workspace $(FILTER)

lint:
	cargo fmt --check
	cargo clippy --workspace --all-targets -- -D warnings
