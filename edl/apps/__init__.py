"""Applications of the core, a folder each. The core never imports them."""
