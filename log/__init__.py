"""Ordered bytes behind one protocol: Kafka, SQLite or memory. Nothing here knows what an entry means.

Begin with `protocol`, which has the interfaces of a log and of the store beside it. `address` opens a log, and
`memory` is the simplest one.

`sqlite` is the log in a file, and `sqlite_store` its store. Both read through `sqlite_handle`, and write through
`sqlite_file`, in a node by way of the separate process in `sqlite_scribe`.

`kafka` is the log in a topic, and `kafka_snapshots` and `kafka_store` are its store. `kafka_topics` creates and checks
their topics. The other `kafka_*` modules configure the library kafka-python, and adapt it to what a log needs.
"""
