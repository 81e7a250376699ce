"""Addresses that accept a connection and never answer. Silent members of a cluster are in `test_kafka_faults.py`."""

import gc
import logging
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from peerfold.log import kafka_network
from peerfold.log.address import open_log
from peerfold.log.protocol import Unavailable

from support.broker import PASSWORD, USER
from support.cluster import wait_until
from support.proxy import BlackHole


@pytest.fixture
def begin_with(monkeypatch):
    """As in a new process, no broker is known to be good. In place of chance, these servers come first."""

    def begin_with(*servers):
        def sample(brokers, count):
            return sorted(brokers, key=lambda broker: f"{broker.host}:{broker.port}" not in servers)

        monkeypatch.setattr(kafka_network, "_answered_at", {})
        monkeypatch.setattr(kafka_network, "random", SimpleNamespace(sample=sample))

    return begin_with


@pytest.mark.parametrize("listener", ["plain", "secure"])
def test_silent_addresses_are_passed_over_and_later_clients_avoid_them(broker, begin_with, monkeypatch, listener):
    if listener == "secure":
        login = {"SASL_MECHANISM": "SCRAM-SHA-512", "SASL_USERNAME": USER, "SASL_PASSWORD": PASSWORD}
        for key, value in (login | {"SECURITY_PROTOCOL": "SASL_SSL", "SSL_CAFILE": str(broker.certificate)}).items():
            monkeypatch.setenv(f"PEERFOLD_KAFKA_{key}", value)
    with BlackHole() as first, BlackHole() as second:
        begin_with(first.server, second.server)
        address = broker.new_address(listener).replace("//", f"//{first.server},{second.server},")
        with closing(open_log(address)) as log:
            log.create()
            assert (len(first.connections), len(second.connections)) == (1, 1)
            # Or on a busy machine the producer and the consumer might come to the holes after all.
            monkeypatch.setattr(kafka_network, "HEAD_START_MS", 60_000)
            assert log.read(log.append([b"entry"]), 5)[0].data == b"entry"
            assert (len(first.connections), len(second.connections)) == (1, 1)


def test_a_broker_that_is_slower_than_its_head_start_is_still_heard(broker, begin_with, monkeypatch):
    monkeypatch.setattr(kafka_network, "HEAD_START_MS", 0)
    begin_with(broker.servers())
    with BlackHole() as hole, closing(open_log(broker.new_address().replace("//", f"//{hole.server},"))) as log:
        log.create()
        assert log.read(log.append([b"entry"]), 5)[0].data == b"entry"
        wait_until(lambda: hole.connections, "the hole was tried too")


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_silence_everywhere_ends_in_a_clear_error_and_leaves_no_socket(monkeypatch, caplog, protocol):
    caplog.set_level(logging.CRITICAL, "kafka")  # a captured record would keep its error's socket
    monkeypatch.setattr("peerfold.log.kafka_clients.TIMEOUT_MS", 300)
    monkeypatch.setenv("PEERFOLD_KAFKA_SECURITY_PROTOCOL", protocol)
    with BlackHole() as hole, closing(open_log(f"kafka://{hole.server}/log")) as log:
        started = time.monotonic()
        with pytest.raises(Unavailable, match=f"no answer from Kafka at {hole.server}"):
            log.bounds()
        assert time.monotonic() - started < 4
        gc.collect()
        peers = [f"{each.raddr.ip}:{each.raddr.port}" for each in psutil.Process().net_connections() if each.raddr]
        assert hole.server not in peers
