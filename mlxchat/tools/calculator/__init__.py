"""A calculator whose result is exact, or marked with ≈ and correct in every digit shown."""
