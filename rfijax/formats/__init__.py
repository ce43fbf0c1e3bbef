"""File formats: each yields waterfalls and takes masks. No JAX."""
