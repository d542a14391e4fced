"""File types, decoders, color and orientation."""
