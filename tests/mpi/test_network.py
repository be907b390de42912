"""Two ranks in two network namespaces, which only a veth pair joins, work together over TCP."""

import json
import secrets
import shutil
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

import uop
from support.manuals import CHECKOUT
from support.mpi_jobs import ON_RANKS, output_of_job
from support.split_examples import heated

pytestmark = pytest.mark.slow

LINK = "uop0"
# MPICH would see one machine, and use shared memory. It may be built on UCX or on libfabric.
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": LINK,
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": LINK,
}


def ip(*words):
    done = subprocess.run(["ip", *words], capture_output=True, text=True, check=True, timeout=30)
    return done.stdout


def link_in(namespace):
    return json.loads(ip("-n", namespace, "-json", "-statistics", "link", "show", LINK))[0]


@pytest.fixture
def hosts():
    """What the two namespaces' names start with. A rank's number ends each."""
    if not shutil.which("ip"):
        pytest.skip("making network namespaces needs ip, of iproute2")
    prefix = f"uop-test-{secrets.token_hex(4)}-"
    with ExitStack() as made:
        try:
            for rank in range(2):
                ip("netns", "add", f"{prefix}{rank}")
                made.callback(ip, "netns", "delete", f"{prefix}{rank}")  # And the pair with it.
            peer = ("peer", "name", LINK, "netns", f"{prefix}1")
            ip("-n", f"{prefix}0", "link", "add", LINK, "type", "veth", *peer)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces and a veth pair: {error.stderr.strip()}")
        for rank in range(2):
            ip("-n", f"{prefix}{rank}", "address", "add", f"10.0.0.{rank + 1}/30", "dev", LINK)
            for link in (LINK, "lo"):
                ip("-n", f"{prefix}{rank}", "link", "set", link, "up")
        deadline = time.monotonic() + 10
        while any(link_in(f"{prefix}{rank}")["operstate"] != "UP" for rank in range(2)):
            assert time.monotonic() < deadline, "the veth pair did not come up"
            time.sleep(0.1)
        yield prefix


def run_across(hosts, *command):
    through = ("sh", "-c", 'exec ip netns exec "$0$PMI_RANK" "$@"', hosts)
    return output_of_job(2, *command, through=through, **OVER_TCP)


def bytes_sent(namespace):
    return link_in(namespace)["stats64"]["tx"]["bytes"]


def test_the_heat_example_sends_its_halos_and_no_more(hosts, tmp_path):
    size, steps, path = 512, 200, tmp_path / "plate.safetensors"
    example = CHECKOUT / "examples" / "heat.py"
    run_across(hosts, example, "--size", size, "--steps", steps, "--output", path)
    np.testing.assert_allclose(uop.load(path)["plate"].numpy(), heated(size, steps), atol=1e-5)
    halos, saved_half = steps * (size - 2) * 4, size * size * 2
    assert halos < bytes_sent(f"{hosts}0") < 2 * halos
    assert halos + saved_half < bytes_sent(f"{hosts}1") < 2 * halos + saved_half


def test_a_collective_goes_on_while_the_ranks_are_busy(hosts, tmp_path):
    check = "a_collective_between_machines_goes_on_while_the_rank_is_busy"
    assert f"passed: {check}" in run_across(hosts, ON_RANKS / "checks.py", tmp_path, check)
    assert bytes_sent(f"{hosts}0") > 4 << 20
