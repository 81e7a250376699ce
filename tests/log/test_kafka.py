import gc
import itertools
import logging
import threading
import time
from contextlib import closing

import psutil
import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from peerfold.client import snapshots
from peerfold.log.address import open_log, refuse_if_unsafe
from peerfold.log.kafka_admin import Admin, NotCreated
from peerfold.log.kafka_clients import Producer
from peerfold.log.kafka_settings import parse_address, security_settings
from peerfold.log.kafka_snapshots import HEADER
from peerfold.log.kafka_topics import REQUIRED
from peerfold.log.protocol import Diverged, LogError, Unavailable

from support.broker import PASSWORD, USER, free_ports
from support.cluster import Cluster, cli, wait_until


@pytest.mark.parametrize(
    ("partitions", "configs", "problem", "fix"),
    [
        (3, {}, "3 partitions", "`peerfold init` on a new topic"),
        (1, {"cleanup.policy": "compact"}, "cleanup.policy=compact", "--add-config cleanup.policy=delete"),
        (1, {"retention.ms": "604800000"}, "retention.ms=604800000", "--add-config retention.ms=-1"),
        (1, {"retention.bytes": "1000000"}, "retention.bytes=1000000", "--add-config retention.bytes=-1"),
    ],
)
def test_a_node_refuses_a_topic_that_could_lose_entries(broker, partitions, configs, problem, fix):
    address = broker.new_address()
    options = {"num_partitions": partitions, "replication_factor": 1, "configs": REQUIRED | configs}
    with broker.admin() as admin:
        admin.create_topics({parse_address(address).topic: options}, wait_for_metadata=True)
    complaint = cli("node", "--log", address, status=1).stderr
    assert problem in complaint
    assert fix in complaint


def test_a_setting_that_brokers_lack_is_a_warning_and_a_wrong_one_a_refusal(broker, monkeypatch):
    """A real broker's reply, less the two settings that Redpanda doesn't have, and as if from three of them."""
    describe_configs, describe, changed = KafkaAdminClient.describe_configs, Admin.describe, {}

    def as_redpanda(*arguments, **options):
        reply = describe_configs(*arguments, **options)
        for configs in reply["topic"].values():
            del configs["unclean.leader.election.enable"], configs["min.insync.replicas"]
            configs |= changed
        return reply

    with closing(open_log(broker.new_address())) as log:
        log.create()
        monkeypatch.setattr(KafkaAdminClient, "describe_configs", as_redpanda)
        monkeypatch.setattr(Admin, "describe", lambda *arguments: describe(*arguments)._replace(replicas=3))
        warning = "has no unclean.leader.election.enable or min.insync.replicas to check"
        assert [(warning in problem, fatal) for problem, fatal in log.inspect()] == [(True, False)] * 2
        for key, value, fix in ("unclean.leader.election.enable", "true", "false"), ("min.insync.replicas", "1", "2"):
            changed = {key: {"value": value}}
            with pytest.raises(LogError, match=f"--add-config {key}={fix}"):
                refuse_if_unsafe(log)


def test_brokers_that_refuse_to_make_a_topic_are_quoted(broker):
    location = parse_address(broker.new_address())
    with closing(Admin(location)) as admin, pytest.raises(NotCreated, match=r"^Unknown topic config name: colour$"):
        admin.create(location.topic, 1, 1, {"colour": "red"})


def test_a_log_of_the_first_release_needs_no_compression_setting(broker):
    with closing(open_log(broker.new_address())) as log, broker.admin() as admin:
        topic = parse_address(log.address).topic
        options = {"num_partitions": 1, "replication_factor": 1, "configs": REQUIRED | {"flush.messages": "1"}}
        admin.create_topics({topic: options, f"{topic}.snapshots": options}, wait_for_metadata=True)
        refuse_if_unsafe(log)
        assert log.read(log.append([b"entry"]), 5)[0].data == b"entry"


def test_a_missing_topic_is_not_created_by_accident(broker):
    address = broker.new_address()
    assert "`peerfold init` makes it" in cli("status", "--log", address, status=1).stderr
    with broker.admin() as admin:
        assert parse_address(address).topic not in admin.list_topics()


@pytest.mark.parametrize(
    ("question", "unknown"), [("describe_topics", "unknown"), ("describe_configs", ConfigResource("topic", "unknown"))]
)
def test_a_broker_that_has_not_heard_of_a_topic_yet_is_not_believed(broker, monkeypatch, question, unknown):
    ask, lags = getattr(KafkaAdminClient, question), itertools.cycle([True, True, False])

    def ask_any_broker(admin, about, **options):
        return ask(admin, [unknown] if next(lags) else about, **options)

    with closing(open_log(broker.new_address())) as log:
        log.create()
        monkeypatch.setattr(KafkaAdminClient, question, ask_any_broker)
        assert [finding.problem for finding in log.inspect() if finding.fatal] == []
        assert [record.data for record in log.read(log.append([b"entry"]), 5)] == [b"entry"]
        assert list(snapshots.stored(log)) == []


def test_a_reader_learns_that_its_topic_has_been_deleted(broker):
    with closing(open_log(broker.new_address())) as log:
        log.create()
        log.read(log.append([b"entry"]), 5)
        with broker.admin() as admin:
            admin.delete_topics([parse_address(log.address).topic])
        with pytest.raises(Diverged, match="its topic has been deleted"):
            wait_until(lambda: log.read(1, 0.1), "the reader notices")


def test_an_unreachable_broker_is_a_clear_error_within_seconds():
    [port], started = free_ports(1), time.monotonic()
    complaint = cli("status", "--log", f"kafka://127.0.0.1:{port}/log", status=1).stderr
    assert complaint.startswith(f"peerfold: no answer from Kafka at 127.0.0.1:{port} within 4 s")
    assert complaint.count("\n") == 1
    assert time.monotonic() - started < 25, "the client's own default is 30 s"


def test_failing_to_connect_leaves_no_thread_or_socket_behind(monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "kafka")  # a captured record would keep its error's socket
    monkeypatch.setattr("peerfold.log.kafka_clients.TIMEOUT_MS", 100)
    log, process = open_log(f"kafka://127.0.0.1:{free_ports(1)[0]}/log"), psutil.Process()
    threads, files = set(threading.enumerate()), process.num_fds()
    for _ in range(5):
        with pytest.raises(Unavailable):
            log.bounds()
    gc.collect()
    assert set(threading.enumerate()) <= threads
    assert process.num_fds() <= files


def test_interleaved_and_half_written_snapshots_are_told_apart(broker):
    with closing(open_log(broker.new_address())) as log:
        log.create()
        location = parse_address(log.address)
        chunks = [(b"a", 10, 0, 2, b"he"), (b"b", 20, 0, 2, b"wor"), (b"a", 10, 1, 2, b"llo"), (b"b", 20, 1, 2, b"ld")]
        records = [HEADER.pack(*chunk[:4]) + chunk[4] for chunk in [*chunks, (b"c", 30, 0, 2, b"cut sh")]]
        with closing(Producer(location)) as producer:
            producer.send(f"{location.topic}.snapshots", [*records, b"junk"])
        assert list(snapshots.stored(log)) == [(30, None), (20, b"world"), (10, b"hello")]


def test_after_reconnecting_the_last_record_is_read_again_and_compared(broker):
    with closing(open_log(broker.new_address())) as log:
        log.create()
        log.read(log.append([b"first"]), 5)
        log._consumer.close()
        assert log.read(log.append([b"second"]), 5)[0].data == b"second"
        log._consumer.close()
        log._last = log._last._replace(data=b"of a history that a failover has lost")
        with pytest.raises(Diverged, match="offset 1 has changed"):
            log.read(log.append([b"third"]), 5)


def test_a_refusal_does_not_break_later_appends(broker):
    with closing(open_log(broker.new_address())) as log:
        log.create()
        with pytest.raises(LogError, match="TooLarge"):
            log.append([bytes(2 << 20)])
        assert log.append([b"fine"]) == 0


@pytest.fixture
def credentials(broker, tmp_path):
    file = tmp_path / "kafka.toml"
    file.write_text(
        f'security_protocol = "SASL_SSL"\nsasl_mechanism = "SCRAM-SHA-512"\nssl_cafile = "{broker.certificate}"\n'
        f'sasl_username = "{USER}"\nsasl_password = "{PASSWORD}"\n'
    )
    return {"PEERFOLD_KAFKA_CONFIG": str(file)}


def test_a_cluster_runs_over_tls_and_scram_and_shows_no_credential(broker, credentials, tmp_path):
    address, env = broker.new_address("secure"), credentials | {"PEERFOLD_KAFKA_SASL_PASSWORD": PASSWORD}
    (tmp_path / "job.toml").write_text('id = "env"\n[[tasks]]\nname = "t"\ncommand = ["env"]\npeers = 1\n')
    with Cluster(tmp_path, address, env=env) as cluster:
        cluster.start("n1")
        outputs = [
            cli(*command, env=env | {"PEERFOLD_LOG": address})
            for command in (["submit", tmp_path / "job.toml", "--wait"], ["export"], ["doctor"])
        ]
        assert "PEERFOLD_JOB=env" in cluster.said("n1")
        assert "PEERFOLD_KAFKA" not in cluster.said("n1")
        assert PASSWORD not in cluster.said("n1") + "".join(done.stdout + done.stderr for done in outputs)


def test_debug_logging_shows_no_password(broker, credentials, monkeypatch, caplog):
    monkeypatch.setenv(*credentials.popitem())
    with caplog.at_level(logging.DEBUG, "kafka"), closing(open_log(broker.new_address("secure"))) as log:
        log.create()
        log.read(log.append([b"entry"]), 5)
    assert len(caplog.records) > 10
    assert PASSWORD not in caplog.text


def test_a_wrong_password_is_named_and_not_repeated(broker, credentials):
    env = credentials | {"PEERFOLD_KAFKA_SASL_PASSWORD": "tr0ub4dor"}
    complaint = cli("init", "--log", broker.new_address("secure"), env=env, status=1).stderr
    assert "authentication" in complaint.lower()
    assert "tr0ub4dor" not in complaint


def test_an_untrusted_certificate_is_refused(broker):
    env = {"PEERFOLD_KAFKA_SECURITY_PROTOCOL": "ssl"}
    assert "certificate" in cli("init", "--log", broker.new_address("secure"), env=env, status=1).stderr.lower()


@pytest.mark.parametrize(
    "address", ["kafka://me:hunter2@127.0.0.1:9092/log", "kafka://127.0.0.1:9092/log?password=hunter2"]
)
def test_credentials_in_an_address_are_refused_without_an_echo(address):
    with pytest.raises(LogError, match="PEERFOLD_KAFKA_CONFIG") as refusal:
        open_log(address)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("sasl_password = hunter2", r"not valid TOML \(at line 1"),
        ('sasl_pasword = "hunter2"', "sasl_pasword is not one of"),
        ('sasl_password = "hunter2"', "security_protocol is not SASL_SSL"),
        ('security_protocol = "SASL_SSL"\nsasl_password = "hunter2"', "SASL needs sasl_mechanism"),
    ],
)
def test_a_bad_file_of_settings_is_explained_without_an_echo(tmp_path, monkeypatch, text, problem):
    (tmp_path / "kafka.toml").write_text(text)
    monkeypatch.setenv("PEERFOLD_KAFKA_CONFIG", str(tmp_path / "kafka.toml"))
    with pytest.raises(LogError, match=problem) as refusal:
        security_settings()
    assert "hunter2" not in str(refusal.value)
