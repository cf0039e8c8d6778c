"""Applications of the library, one per folder. The library never imports them."""
