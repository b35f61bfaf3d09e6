.PHONY: demo test soak fuzz lint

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

# The fuzz targets of `make test`, all at once, each for FUZZ_SECONDS from a new seed.
FUZZ_SECONDS ?= 120
fuzz:
	FUZZ_SECONDS=$(FUZZ_SECONDS) cargo test --workspace --lib tests::fuzz -- --test-threads 8 --nocapture

lint:
	cargo fmt --check
	cargo clippy --workspace --all-targets -- -D warnings
