"""Generation policy that the local and remote backends share. No I/O."""
