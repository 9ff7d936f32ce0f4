"""Everything that the user can do. Keys, /commands, the palette and the help derive from these."""
