"""What only models of formats 1 and 2 need. `detection` is the entry point."""
