"""The oldest Kafka that the docs promise. `test_contract.py` runs on it too."""

from contextlib import closing

from peerfold.log.address import open_log

from support.cluster import Cluster, cli


def test_init_a_node_a_job_and_trim(oldest_broker, tmp_path):
    address = oldest_broker.new_address()
    assert cli("init", "--log", address).stdout.startswith("created")
    with Cluster(tmp_path, address) as cluster, closing(open_log(address)) as log:
        cluster.join("n1")
        cluster.submit("crawl", 2)
        owners = cluster.wait_for_owners("crawl", 2)
        cluster.peerfold("trim", "--archive", tmp_path / "archive")
        assert log.bounds().start > 0
        assert "crawl" in cluster.peerfold("status").stdout
        assert cluster.owners("crawl") == owners


def test_topics_have_ids_to_tell_them_apart(oldest_broker):
    identities = set()
    for address in oldest_broker.new_address(), oldest_broker.new_address():
        with closing(open_log(address)) as log:
            log.create()
            identities.add(log.identity())
    assert len(identities) == 2
