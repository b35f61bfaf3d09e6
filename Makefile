.PHONY: demo test soak lint

demo:
	@cargo run --bin filedge-demo

# `make test FILTER=compact` runs the tests whose names contain "compact".
test:
	scripts/install-tools
	cargo build --workspace
	scripts/with-services cargo test --workspace $(FILTER)

# The simulation of `make test`, over many more histories.
soak:
	SIMULATION_SEEDS=0..10000 cargo test --workspace --test integration simulation::promises

lint:
	cargo fmt --check
	cargo clippy --workspace --all-targets -- -D warnings
