"""Backing a cluster's log up, and restoring it, as an administrator would."""

import shutil
import sqlite3
from contextlib import closing

from peerfold.client.history.replay import lines
from peerfold.log.address import open_log
from peerfold.log.kafka_settings import parse_address

from .cluster import wait_until


def back_up(cluster):
    if "://" in cluster.address:
        return [entry.data for entry, _ in lines(cluster.address)]
    backup = cluster.folder / "backup"
    with closing(sqlite3.connect(cluster.address)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    return backup


def delete_log(cluster):
    cluster.reconnect()
    if "://" not in cluster.address:
        for path in cluster.folder.glob("log.db*"):
            path.unlink(missing_ok=True)  # a process that closes the log deletes its side files
        return
    from kafka import KafkaAdminClient

    location = parse_address(cluster.address)
    with KafkaAdminClient(bootstrap_servers=location.servers) as admin:
        admin.delete_topics([location.topic])
        wait_until(lambda: location.topic not in admin.list_topics(), "the topic is gone")


def restore(cluster, backup):
    """A topic is made anew and its records are copied into it, so it gets another id and other timestamps."""
    delete_log(cluster)
    if "://" not in cluster.address:
        shutil.copyfile(backup, cluster.address)
        return
    with closing(open_log(cluster.address)) as log:
        log.create()
        log.append(backup)
