"""The rules for the primitives' derivatives and for vmap, which torch and JAX share. Neither is imported here."""
