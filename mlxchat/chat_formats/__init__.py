"""Everything that differs by model family. No module here imports MLX."""
