//! What the three functions and the CLI share around the engine.
