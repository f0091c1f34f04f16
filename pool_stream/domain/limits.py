"""Every stated limit on users' input. docs/limits.md explains them, and a test holds it to these values."""

KIB = 1024

# Records. A dispatch or a dead letter outgrows its source, and must still fit Kafka's default of 1 MB.
MAX_RECORD_BYTES = 512 * KIB
MAX_ITEM_BYTES = 512 * KIB  # labels and payload as JSON, after merging
MAX_LABELS = 1000
MAX_LIST_MEMBERS = 10_000  # of a declared label, which formulas may search
MAX_ID_BYTES = 512
MAX_NESTING = 64
MAX_CLOCK_LEAD_MS = 3_600_000  # of a record's time over the worker's; Kafka 4 has the same limit by default

# Pools
MIN_UNMATCHED_IDS = 100_000  # whose withdrawals and outcomes are kept; or `capacity`, if that is more
MAX_FAIRNESS_LIMIT = 1000
MAX_FURTHER_DISPATCHES = 100  # for `retry_timeouts`, and for `review_again`
MAX_KEPT_ITEMS = 10_000_000  # dispatched ones, that those two may need again
MAX_HALF_LIFE_DAYS = 365
MAX_AUDIT_SHARE = 0.5
MAX_AUDIT_SAMPLE = 100  # items that a shard draws at once

# Formulas
MAX_FORMULA_CHARS = 10_000
MAX_FORMULA_DEPTH = 200

# Queries
MAX_QUERY_CHARS = 2000
MAX_QUERY_DEPTH = 50
MAX_QUERY_COPIES = 100  # of the event, that a result could hold
MAX_QUERY_STEPS = 100_000  # for one event

# Schemas
MAX_SCHEMAS = 1000  # that a process keeps; the oldest is fetched again when it is needed
MAX_SCHEMA_REFERENCES = 200  # of one schema, with those of its references

# Configuration
MAX_CONFIG_BYTES = 256 * KIB
MAX_CONFIG_NESTING = 20
MAX_CONFIG_VALUES = 25_000  # with every alias written out
MAX_CONFIG_EXPANDED_CHARS = 1024 * KIB  # with every alias and variable written out
MAX_ENTRIES = 1000  # of one input topic
MAX_NAME_CHARS = 100
MAX_CAPACITY = 1_000_000_000
MAX_DURATION_DAYS = 3650
MAX_SHARDS = 256
MAX_SEGMENTS = 4096  # in one shard
MIN_SEGMENT_SIZE = 10

# Files
MAX_LINE_CHARS = 4 * MAX_RECORD_BYTES
MAX_COLUMNS = 2000
MAX_TITLE_LINES = 100  # within which a table's header must come
SAMPLE_ROWS = 1000  # read ahead to learn how a table spells numbers and dates

# Simulations
MAX_RECALLS = 5_000_000  # all are held in memory
MAX_ROUNDS = 3_000_000
MAX_REVIEWERS = 1_000_000
MAX_RISK_LABELS = 20  # of `tune`
MAX_TUNED_VALUE = 1e20  # beyond any count or time
