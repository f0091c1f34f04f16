"""The loop: intake, ownership, dispatch and catch-up."""
