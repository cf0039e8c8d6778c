"""labml's plumbing: configs, the tracker and its writers, and isolation."""
