"""One decoder for each family of formats. `faceline.media.decoding` chooses among them."""
