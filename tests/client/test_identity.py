"""Who a client says it is."""

import getpass

import pytest

import peerfold


def test_a_submission_carries_the_systems_user_unless_another_is_named(cluster, monkeypatch):
    def submit(name):
        return cluster.client.submit({"id": name, "queue": "ml", "tasks": [{"name": "t", "command": ["true"]}]})

    cluster.client.configure({"queues": [{"name": "root.ml", "submit_acl": f"{getpass.getuser()} ops"}]})
    assert submit("mine")["user"] == getpass.getuser()
    monkeypatch.setenv("PEERFOLD_USER", "ada")
    with pytest.raises(peerfold.CommandRejected, match="admits user ada, whose groups are nogroup"):
        submit("refused")
    monkeypatch.setenv("PEERFOLD_GROUPS", "web, ops")
    assert submit("hers")["user"] == "ada"
