"""Arguments, wiring and printing. Heavy imports stay inside the commands, so that --help is quick."""
