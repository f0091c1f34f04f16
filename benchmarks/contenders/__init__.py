"""The alternatives to pool-stream, one program each. None validates, merges, publishes drops or dispatches.

They import nothing of pool-stream, because Quix Streams needs an older confluent-kafka and so a venv of its own.
"""
