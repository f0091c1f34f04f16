"""What-if runs on a virtual clock, and their reports."""
