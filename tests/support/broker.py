"""Real Apache Kafka brokers in KRaft mode on loopback. Run this file with a port to get one there."""

import base64
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

POM = Path(__file__).with_name("pom.xml")
OLDEST_POM = POM.with_name("pom-oldest.xml")
CACHE = Path(__file__).parents[2] / ".cache"
USER, PASSWORD = "peerfold", "correct-horse-battery"
JAVA = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN"]


def missing_tools():
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def jars(pom, name):
    """A class path with the dependencies of a pom, resolved once."""
    CACHE.mkdir(exist_ok=True)
    folder = CACHE / name
    with FileLock(CACHE / f"{name}.lock"):
        resolved = folder / "pom.xml"
        if not resolved.exists() or resolved.read_bytes() != pom.read_bytes():
            shutil.rmtree(folder, ignore_errors=True)
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "-f", pom, *goal], check=True)
            shutil.copy(pom, resolved)
    return f"{folder}/*"


def free_ports(count):
    """Below those that workers and outgoing connections are given, so that none is taken meanwhile."""
    ports = []
    while len(ports) < count:
        port = 12_000 + uuid.uuid4().int % 7_000
        with socket.socket() as probe:
            if port not in ports and probe.connect_ex(("127.0.0.1", port)):
                ports.append(port)
    return ports


def token_of(user, seconds=3600):
    """An unsigned JSON web token, as Kafka's validator for tests accepts them."""
    now = time.time()
    parts = {"alg": "none"}, {"sub": user, "iat": now - 3600, "exp": now + seconds}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class Brokers:
    """Each broker has a plain listener, one to be reached through a proxy, and if `secure` one with TLS and SCRAM.

    If `managed`, they are set up as a company's might be. They compress with lz4, and have a listener for tokens,
    whose users may do only what ACLs allow. On the plain listener everything is allowed.
    """

    def __init__(self, folder, count=1, *, secure=False, managed=False, oldest=False, port=None):
        self.folder, self.ids, self.secure, self.managed = Path(folder), range(1, count + 1), secure, managed
        kinds = ("plain", "controller", "behind_proxy", "proxy", "secure", "token")
        ports = iter(free_ports(len(kinds) * count))
        self.ports = {broker: {kind: next(ports) for kind in kinds} for broker in self.ids}
        self.ports[1]["plain"] = port or self.ports[1]["plain"]
        self.processes = {}
        self.class_path = jars(OLDEST_POM, "kafka-oldest") if oldest else jars(POM, "kafka")
        self.certificate = self.folder / "broker.pem"

    def servers(self, kind="plain"):
        return ",".join(f"127.0.0.1:{ports[kind]}" for ports in self.ports.values())

    def new_address(self, kind="plain"):
        return f"kafka://{self.servers(kind)}/log-{uuid.uuid4().hex[:8]}"

    def admin(self):
        from kafka import KafkaAdminClient

        return KafkaAdminClient(bootstrap_servers=self.servers(), bootstrap_timeout_ms=1000, request_timeout_ms=5000)

    def __enter__(self):
        if self.secure:
            self._make_certificate()
        cluster_id = base64.urlsafe_b64encode(b"k" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        user = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"] if self.secure else []
        tool = [*JAVA, "-cp", self.class_path, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", *user]
        formats = [
            subprocess.Popen([*tool, "--config", self._configure(i)], stdout=subprocess.DEVNULL) for i in self.ids
        ]
        assert [process.wait() for process in formats] == [0] * len(formats), "formatting the storage failed"
        try:
            self.start(*self.ids)
        except BaseException:
            self.kill(*self.processes)
            raise
        return self

    def __exit__(self, *error):
        self.kill(*self.processes)

    def start(self, *brokers):
        for broker in brokers:
            with (self.folder / f"{broker}.out").open("ab") as output:
                command = [*JAVA, "-cp", self.class_path, "kafka.Kafka", self.folder / f"{broker}.properties"]
                self.processes[broker] = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        self._wait_until_serving()

    def kill(self, *brokers):
        for process in [self.processes.pop(broker) for broker in brokers]:
            process.kill()
            process.wait()

    @contextmanager
    def frozen(self, broker):
        """Its ports accept connections, and nothing answers."""
        self.processes[broker].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            # One that is merely thawed may never rejoin the others.
            self.kill(broker)
            self.start(broker)

    def leader(self, address):
        with self.admin() as admin:
            return admin.describe_topics([address.rpartition("/")[2]])[0]["partitions"][0]["leader_id"]

    def _wait_until_serving(self):
        from kafka.errors import KafkaError

        deadline = time.monotonic() + 120
        while True:
            try:
                if all(self._listens(broker) for broker in self.processes):
                    with self.admin() as admin:
                        # Not `describe_cluster`, which counts brokers that are down, and fails on old ones.
                        if len(admin._manager.cluster.brokers()) >= len(self.processes):
                            return
            except KafkaError:
                pass
            dead = [broker for broker, process in self.processes.items() if process.poll() is not None]
            if dead or time.monotonic() > deadline:
                raise RuntimeError(
                    "Kafka did not start:\n" + (self.folder / f"{[*dead, 1][0]}.out").read_text()[-3000:]
                )
            time.sleep(0.2)

    def _listens(self, broker):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports[broker]["plain"])) == 0

    def _make_certificate(self):
        store = ["-alias", "broker", "-keystore", self.folder / "broker.p12", "-storepass", PASSWORD]
        name = ["-dname", "CN=127.0.0.1", "-ext", "SAN=ip:127.0.0.1", "-keyalg", "EC"]
        subprocess.run(["keytool", "-genkeypair", *name, *store], check=True, capture_output=True)
        subprocess.run(
            ["keytool", "-exportcert", "-rfc", "-file", self.certificate, *store], check=True, capture_output=True
        )

    def _configure(self, broker):
        ports = self.ports[broker]
        listening = {"PLAINTEXT": ports["plain"], "PROXIED": ports["behind_proxy"]}
        listening |= {"SECURE": ports["secure"]} if self.secure else {}
        listening |= {"TOKEN": ports["token"]} if self.managed else {}

        def listeners(by_name):
            return ",".join(f"{name}://127.0.0.1:{port}" for name, port in by_name.items())

        plain = [f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "PROXIED", "CONTROLLER")]
        settings = {
            "process.roles": "broker,controller",
            "node.id": broker,
            "controller.quorum.voters": ",".join(f"{i}@127.0.0.1:{self.ports[i]['controller']}" for i in self.ids),
            "listeners": listeners(listening | {"CONTROLLER": ports["controller"]}),
            "advertised.listeners": listeners(listening | {"PROXIED": ports["proxy"]}),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listener.security.protocol.map": ",".join([*plain, "SECURE:SASL_SSL", "TOKEN:SASL_PLAINTEXT"]),
            "log.dirs": self.folder / f"data-{broker}",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.min.session.timeout.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            # A third of the default, so that a failover and a restart take the tests less time.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        if self.secure:
            settings |= {
                "ssl.keystore.location": self.folder / "broker.p12",
                "ssl.keystore.type": "PKCS12",
                "ssl.keystore.password": PASSWORD,
                "listener.name.secure.sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
            }
        if self.managed:
            settings |= {
                "compression.type": "lz4",
                "log.cleaner.backoff.ms": 100,
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS",
                "listener.name.token.sasl.enabled.mechanisms": "OAUTHBEARER",
                "listener.name.token.oauthbearer.connections.max.reauth.ms": 3_600_000,
                "listener.name.token.oauthbearer.sasl.jaas.config": (
                    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                    'unsecuredLoginStringClaim_sub="broker";'
                ),
            }
        path = self.folder / f"{broker}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path


if __name__ == "__main__":
    if missing_tools():
        sys.exit(f"a broker needs Java 17+ and Maven; not found: {', '.join(missing_tools())}")
    port = int(sys.argv[1])
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"cannot listen on port {port}: {error.strerror}; choose another, as in `make kafka PORT=9192`")
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as folder, Brokers(folder, port=port) as brokers:
            print(
                f"Kafka is up, until Ctrl-C. Try:\n  .venv/bin/peerfold demo --log kafka://127.0.0.1:{port}/demo",
                flush=True,
            )
            brokers.processes[1].wait()
    except KeyboardInterrupt:
        pass
