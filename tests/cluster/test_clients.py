"""Only its own client can reach a local cluster."""

import asyncio
import os
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from distributed import Security
from distributed.comm import connect

from aggpipe.cluster import local_cluster
from aggpipe.errors import MissingExtraError


def addresses(client):
    """Those of the scheduler, the workers and their nannies."""
    workers = client.cluster.scheduler.workers.values()
    return [client.scheduler.address, *(a for w in workers for a in (w.address, w.nanny))]


def answers(address, security, seconds=0.3):
    async def ask():
        comm = await connect(address, seconds, **security.get_connection_args("client"))
        try:
            await comm.write({"op": "identity", "reply": True})
            return "type" in await comm.read()
        finally:
            comm.abort()

    try:
        return asyncio.run(ask())
    except OSError:
        return False


def test_each_port_refuses_a_client_without_the_key(client):
    stranger = Security.temporary()
    stranger.tls_ca_file = client.security.tls_ca_file  # it trusts the cluster, but has another key
    for address in addresses(client):
        assert answers(address, client.security, seconds=60)
        assert not answers(address, stranger)
        assert not answers(address.replace("tls://", "tcp://"), Security())


def test_no_other_port_is_open(client):
    def listening(process):
        sockets = psutil.Process(process).net_connections()
        return {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}

    guarded = {("127.0.0.1", urlsplit(address).port) for address in addresses(client)}
    of_workers = set().union(*map(listening, client.run(os.getpid).values()))
    assert len(of_workers) == 2 and of_workers < guarded <= of_workers | listening(os.getpid())
    http = client.cluster.scheduler.http_server
    assert (http.address, http.port) not in listening(os.getpid())


def test_there_is_no_cluster_without_credentials(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    with pytest.raises(MissingExtraError, match="dask extra"), local_cluster(1):
        pass
