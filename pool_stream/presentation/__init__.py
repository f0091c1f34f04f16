"""Tables, charts and pages for results that are worked out once: a simulation, a report, a proposal."""
