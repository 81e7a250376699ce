"""Who may do what: ACLs and tokens on a broker that checks them, and the settings for logging in."""

import logging
import re
import sys
import time
import uuid
from contextlib import closing

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

import peerfold
from peerfold.client.history.trim import trim
from peerfold.log.address import open_log
from peerfold.log.kafka_settings import security_settings
from peerfold.log.kafka_topics import REQUIRED
from peerfold.log.protocol import LogError, Unavailable

from support.broker import token_of
from support.cluster import Cluster, cli, wait_until
from support.projects import write

READER = {"Read"}
SUBMITTER = {"Read", "Write"}
NODE = {"Read", "Write", "DescribeConfigs"}
TRIMMER = {"Read", "Write", "Delete"}
OPERATIONS = {
    "Read": ACLOperation.READ,
    "Write": ACLOperation.WRITE,
    "DescribeConfigs": ACLOperation.DESCRIBE_CONFIGS,
    "Delete": ACLOperation.DELETE,
    "Describe": ACLOperation.DESCRIBE,
    "Create": ACLOperation.CREATE,
}


class Site:
    """One log on the broker, as its administrator and its users see it."""

    def __init__(self, broker, token_file):
        self.broker, self.token_file = broker, token_file
        self.address = broker.new_address("token")
        self.topic = self.address.rpartition("/")[2]
        self.topics = [self.topic, f"{self.topic}.snapshots"]

    def make(self, *topics):
        options = {"num_partitions": 1, "replication_factor": 1, "configs": REQUIRED | {"compression.type": "producer"}}
        with self.broker.admin() as admin:
            admin.create_topics(dict.fromkeys(topics or self.topics, options), wait_for_metadata=True)

    def log_in(self, operations, on_snapshots=None, code=(), output=(), index=()):
        """As a new user, who has these ACLs on the first two topics, those given for the others, and no more."""
        self.user = f"user-{uuid.uuid4().hex[:8]}"
        topics = [*self.topics, *(f"{self.topic}.{section}" for section in ("code", "output", "index"))]
        grants = zip(topics, [operations, on_snapshots or operations, code, output, index], strict=True)
        acls = [self._allow(operation, topic) for topic, granted in grants for operation in granted]
        if acls:
            with self.broker.admin() as admin:
                assert not admin.create_acls(acls)["failed"]
                wait_until(lambda: all(admin.describe_acls(acl)[0] for acl in acls), "the broker has the ACLs")
        self.put_token(token_of(self.user))

    def put_token(self, token):
        (new := self.token_file.with_suffix(".new")).write_text(token + "\n")
        new.replace(self.token_file)

    def _allow(self, operation, topic):
        return ACL(
            principal=f"User:{self.user}",
            host="*",
            operation=OPERATIONS[operation],
            permission_type=ACLPermissionType.ALLOW,
            resource_pattern=ResourcePattern(ResourceType.TOPIC, topic),
        )


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(**settings):
        (tmp_path / "kafka.toml").write_text("".join(f'{key} = "{value}"\n' for key, value in settings.items()))
        monkeypatch.setenv("PEERFOLD_KAFKA_CONFIG", str(tmp_path / "kafka.toml"))

    return configure


@pytest.fixture
def site(managed_broker, configure, tmp_path):
    configure(
        security_protocol="SASL_PLAINTEXT",
        sasl_mechanism="OAUTHBEARER",
        sasl_token_file="token",
        sasl_extensions="logicalCluster=one, identityPoolId=two",
    )
    return Site(managed_broker, tmp_path / "token")


@pytest.fixture
def begun(site):
    site.make()
    site.log_in(NODE)
    assert peerfold.init(site.address)
    return site


def test_the_documented_acls_are_enough_on_topics_that_an_administrator_made(site, tmp_path):
    site.make()
    site.log_in(NODE)
    with Cluster(tmp_path, site.address, lease=7) as cluster:
        assert [step.entry.offset for step in peerfold.replay(site.address)] == [0]
        assert cluster.client.replica().settings.lease == 7000
        cluster.join("n1")
        cluster.submit("crawl", 1)
        cluster.wait_for_owners("crawl", 1)
        cluster.peerfold("doctor")
    site.log_in(SUBMITTER)
    with closing(peerfold.connect(site.address)) as client:
        client.submit(cluster.job("another", 1))
    site.log_in(TRIMMER)
    cli("trim", "--log", site.address, "--archive", tmp_path / "archive")
    site.log_in(READER)
    with closing(open_log(site.address)) as log:
        assert log.bounds().start > 0
    assert "crawl" in cli("status", "--log", site.address).stdout


def test_the_documented_acls_are_enough_for_code_output_and_the_index(site, tmp_path):
    site.make()
    site.log_in(NODE, code={"Describe"}, output={"Describe"})
    warnings = cli("init", "--log", site.address).stderr
    assert f"--create --topic {site.topic}.code --partitions 2 " in warnings
    assert re.search(rf"--topic {site.topic}.output --partitions 16 .*retention.bytes={64 << 20} ", warnings)
    making = {"Describe", "DescribeConfigs", "Create"}
    site.log_in(NODE, code=making, output={"Describe", "Create"}, index=making)
    assert cli("init", "--log", site.address).stderr == ""

    site.log_in(NODE, index={"Read", "Write", "Delete"})
    assert "1 block had to be written" in cli("index", "--log", site.address).stdout
    site.log_in({"Read"}, index={"Read"})
    told = cli("events", "--log", site.address)
    site.log_in({"Read"})
    slower = cli("events", "--log", site.address)
    assert (slower.stdout, told.stderr) == (told.stdout, "") and f"grant Read on {site.topic}.index" in slower.stderr

    site.log_in(NODE, code={"Read"}, output={"Write"})
    (nodes_token := tmp_path / "nodes-token").write_text(site.token_file.read_text())
    with Cluster(tmp_path, site.address, lease=7) as cluster:
        cluster.env = {"PEERFOLD_KAFKA_SASL_TOKEN_FILE": str(nodes_token)}
        cluster.join("n1")
        site.log_in(SUBMITTER, code={"Read", "Write"}, output={"Read"})
        project = write(tmp_path / "project", {"greeting": "hello"})
        assert cluster.peerfold("run", "--code", project, "cat", "greeting").stdout == "hello"
    site.log_in(SUBMITTER)
    assert (
        f"grant Read on {site.topic}.code"
        in cluster.peerfold("run", "--code", project, "--output", "local", "true", status=1).stderr
    )


def test_init_creates_only_the_topic_that_is_missing(site):
    site.make(site.topic)
    site.log_in(NODE, on_snapshots=NODE | {"Create"})
    assert peerfold.init(site.address)
    assert not peerfold.init(site.address)


def test_without_create_init_prints_the_command_for_the_missing_topic(site):
    site.make(site.topic)
    site.log_in(NODE)
    complaint, command = cli("init", "--log", site.address, status=1).stderr.split("has run: ")
    assert complaint.startswith(f"peerfold: cannot create {site.topic}.snapshots: this user lacks the Create ACL. ")
    assert f"--create --topic {site.topic}.snapshots --partitions 1 --replication-factor 1 " in command
    configs = dict(setting.strip().split("=") for setting in command.split("--config")[1:])
    assert configs == REQUIRED | {"compression.type": "producer", "flush.messages": "1"}


@pytest.mark.parametrize("missing", sorted(NODE))
def test_init_names_the_acl_that_it_lacks(site, missing):
    site.make()
    site.log_in(NODE - {missing})
    with pytest.raises(LogError, match=f"grant {missing} on") as refusal:
        peerfold.init(site.address)
    assert not isinstance(refusal.value, Unavailable)


@pytest.mark.parametrize("missing", sorted(NODE))
def test_a_node_names_the_acl_that_it_lacks(begun, tmp_path, missing):
    with Cluster(tmp_path, begun.address) as cluster:
        begun.log_in(NODE - {missing})
        cluster.start("n1")
        cluster.wait_to_say("n1", f"grant {missing} on")
        assert "Traceback" not in cluster.said("n1")


@pytest.mark.parametrize("missing", sorted(TRIMMER))
def test_trim_names_the_acl_that_it_lacks(begun, tmp_path, missing):
    with closing(open_log(begun.address)) as log:
        log.append([b"something to keep"])
    begun.log_in(TRIMMER - {missing})
    with closing(open_log(begun.address)) as log, pytest.raises(LogError, match=f"grant {missing} on {begun.topic}"):
        trim(log, tmp_path / "archive")


def test_a_user_with_no_acl_is_told_to_get_read(begun):
    begun.log_in(set())
    assert f"denies access: grant Read on {begun.topic}" in cli("status", "--log", begun.address, status=1).stderr


def test_open_connections_outlast_their_first_token(begun):
    begun.put_token(token_of(begun.user, seconds=4))
    expiry = time.monotonic() + 4
    with closing(open_log(begun.address)) as log:

        def is_read_back():
            return [record.data for record in log.read(log.append([b"entry"]), 5)] == [b"entry"]

        assert is_read_back()
        begun.put_token(token_of(begun.user))
        while time.monotonic() < expiry + 1:
            assert is_read_back()


@pytest.mark.parametrize(
    ("token", "problem"),
    [
        (token_of("anyone", seconds=-60), "authentication.*a token that is valid now"),
        ('{"access_token": "hunter2"}', "token must hold one token and nothing else"),
        (None, "token cannot be read: No such file"),
    ],
    ids=["expired", "not a token", "no file"],
)
def test_a_bad_token_is_named_without_an_echo_and_a_new_one_mends_it(begun, token, problem):
    begun.put_token(token) if token else begun.token_file.unlink()
    with closing(open_log(begun.address)) as log:
        with pytest.raises(Unavailable, match=problem) as refusal:
            log.bounds()
        assert str(token) not in str(refusal.value)
        begun.put_token(token_of(begun.user))
        assert log.bounds() == range(1)


def test_debug_logging_shows_no_token(begun, caplog):
    with caplog.at_level(logging.DEBUG, "kafka"), closing(open_log(begun.address)) as log:
        log.read(log.append([b"entry"]), 5)
    assert len(caplog.records) > 10
    assert begun.token_file.read_text().strip() not in caplog.text


OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}
IAM = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        (OAUTH, "SASL needs sasl_token_file"),
        ({"sasl_token_file": "token"}, "security_protocol is not SASL_SSL"),
        (OAUTH | {"sasl_token_file": "token", "sasl_extensions": "hunter2"}, "of the form name=value"),
        ({"sasl_extensions": "name=hunter2"}, "sasl_mechanism is not OAUTHBEARER"),
        (IAM | {"security_protocol": "SASL_PLAINTEXT"}, "needs security_protocol to be SASL_SSL"),
        (IAM, "pip install botocore"),
    ],
)
def test_settings_that_cannot_log_in_are_refused_before_connecting(configure, monkeypatch, settings, problem):
    monkeypatch.setitem(sys.modules, "botocore", None)
    configure(**settings)
    with pytest.raises(LogError, match=problem) as refusal:
        open_log("kafka://127.0.0.1:1/log")
    assert "hunter2" not in str(refusal.value)


def test_iam_needs_no_user_name_or_password(configure, tmp_path, monkeypatch):
    (tmp_path / "botocore.py").touch()  # the settings only look for it; nothing here logs in
    monkeypatch.syspath_prepend(tmp_path)
    configure(**IAM)
    assert security_settings() == IAM
