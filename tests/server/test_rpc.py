"""The gRPC service, through stubs that are generated from its .proto as a user's would be."""

import json
import sys

import grpc
import pytest

from peerfold import GrpcServer
from peerfold.server.rpc import PROTO

from support import unrest
from support.cluster import wait_until
from support.services import server
from support.serving import fetch, serving

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def api():
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(sys, "path", [*sys.path, str(PROTO.parent)])
        return grpc.protos_and_services(PROTO.name)


def channel(address):
    return grpc.insecure_channel(address.removeprefix("tcp://"), [("grpc.enable_http_proxy", 0)])


def code_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value.code()


def test_a_job_is_submitted_watched_and_killed(cluster, api):
    messages, services = api
    cluster.join("n1")
    with (
        serving("grpc", "--log", cluster.address, "--listen", "tcp://127.0.0.1:0") as address,
        channel(address) as line,
    ):
        stub, job = services.PeerfoldStub(line), json.dumps(cluster.job("crawl", 2))
        stream = stub.Watch(messages.WatchRequest(job="crawl"))
        stream.initial_metadata()
        submitted = stub.Submit(messages.SubmitRequest(job_json=job, reason="launch"))
        assert (submitted.state, [each.peer for each in submitted.slots]) == ("running", ["n1/0", "n1/1"])
        owners, first, second = cluster.wait_for_owners("crawl", 2), next(stream), next(stream)
        assert (first.command, first.reason, second.command, second.offset) == (
            "submit",
            "launch",
            "claim",
            owners[0].token,
        )
        status = stub.Status(messages.StatusRequest())
        assert ([node.idle for node in status.nodes], [each.id for each in status.jobs]) == ([2], ["crawl"])
        assert code_of(stub.Submit, messages.SubmitRequest(job_json=job, if_version=0)) == Code.FAILED_PRECONDITION
        for bad in "{", '"job.toml"', '{"id": "x"}', json.dumps(cluster.job("x", 1, code=str(PROTO.parent))):
            assert code_of(stub.Submit, messages.SubmitRequest(job_json=bad)) == Code.INVALID_ARGUMENT
        assert code_of(stub.Status, messages.StatusRequest(job="none")) == Code.NOT_FOUND
        assert stub.Kill(messages.KillRequest(job="crawl")).state == "killed"
        wait_until(lambda: not cluster.owners("crawl"), "its workers have stopped")
        assert next(stub.Watch(messages.WatchRequest(since=first.offset, job="crawl"))) == first


@pytest.mark.parametrize(("stop", "code"), [(GrpcServer.stop, Code.OK), (GrpcServer.abort, Code.UNAVAILABLE)])
def test_on_a_socket_file_it_wants_its_token_and_stops_gracefully_or_by_force(
    cluster, api, tmp_path_factory, stop, code
):
    (messages, services), path, token = api, tmp_path_factory.mktemp("rpc") / "s", "a-token-of-some-length"
    with GrpcServer(cluster.address, f"unix://{path}", token=token) as server, channel(server.address) as line:
        stub = services.PeerfoldStub(line)
        assert path.stat().st_mode & 0o777 == 0o600 and not server.wait(0.01)
        assert code_of(stub.Status, messages.StatusRequest()) == Code.UNAUTHENTICATED
        assert code_of(next, stub.Watch(messages.WatchRequest())) == Code.UNAUTHENTICATED
        with pytest.raises(OSError, match="another server is there"):
            GrpcServer(cluster.address, server.address)
        stream = stub.Watch(messages.WatchRequest(), metadata=[("authorization", f"Bearer {token}")])
        stream.initial_metadata()
        stop(server)
        assert (server.wait(30), stream.code()) == (True, code)


def test_status_says_whether_the_cluster_is_at_rest(cluster, api):
    messages, services = api
    with GrpcServer(cluster.address, "tcp://127.0.0.1:0") as server, channel(server.address) as line:
        stub = services.PeerfoldStub(line)
        assert stub.Status(messages.StatusRequest()).at_rest
        cluster.append(*unrest.JOINS, unrest.SUBMIT)
        assert not stub.Status(messages.StatusRequest()).at_rest


def test_the_manuals_example_runs(cluster, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("rpc"))
    example = (PROTO.parents[1] / "docs/servers.md").read_text().partition("```python")[2].partition("```")[0]
    exec(example.replace("cluster.db", cluster.address), names := {})
    assert names["server"].wait(30)


def test_endpoints_are_listed_and_followed(cluster, api):
    messages, services = api
    cluster.join("n1", peers=1)
    cluster.client.submit({"id": "kv", "tasks": [server(peers=2, min_available=1)]})
    with GrpcServer(cluster.address, "0") as served, channel(served.address) as line:
        stub, request = services.PeerfoldStub(line), messages.EndpointsRequest(job="kv")
        assert code_of(stub.Endpoints, messages.EndpointsRequest(job="kw")) == Code.NOT_FOUND
        lists = (each.endpoints for each in stub.WatchEndpoints(request))
        placed, unplaced = next(each for each in lists if each[0].ready)
        assert fetch(f"http://{placed.address}:{placed.ports['http']}/")[0] == 200
        assert (unplaced.slot, unplaced.node, unplaced.HasField("token")) == (1, "", False)
        cluster.join("n2")
        both = next(each for each in lists if each[1].ready)
        assert list(stub.Endpoints(request).endpoints) == list(both) and (both[0], both[1].node) == (placed, "n2")


def test_arrays_and_schedules_are_submitted_and_shown(cluster, api):
    messages, services = api
    cluster.append({"command": "join", "node": "n1", "peers": 2})
    with GrpcServer(cluster.address, "tcp://127.0.0.1:0") as running, channel(running.address) as line:
        stub = services.PeerfoldStub(line)
        for job in cluster.job("sweep", 2, task={"items": 10**9}), cluster.job("nightly", 1, schedule="@daily"):
            stub.Submit(messages.SubmitRequest(job_json=json.dumps(job)))
        jobs = {job.id: job for job in stub.Status(messages.StatusRequest()).jobs}
    assert (jobs["nightly"].state, jobs["sweep"].state) == ("scheduled", "running")
    assert [(each.task, each.total, each.waiting) for each in jobs["sweep"].arrays] == [("t", 10**9, 10**9)]
