"""A real cluster trains, and its server answers only on the cluster's own interface.

All traffic stays within network namespaces that these tests make.
"""

import json

import pytest
from support import BIN, PROGRAMS, permitted, run

# Makes the namespace "other", and joins it to this one twice: for the cluster, and for outsiders.
TWO_HOSTS = """
set -e
mount -t tmpfs none /run
ip link set lo up
ip netns add other
ip -n other link set lo up
for net in 1 2; do
    ip link add here$net type veth peer name there$net netns other
    ip address add 10.9.$net.1/24 dev here$net
    ip -n other address add 10.9.$net.2/24 dev there$net
    ip link set here$net up
    ip -n other link set there$net up
done
"""
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2"
WORKER = f"{PROGRAMS / 'two_workers.py'} ."
ACROSS = f"{BIN}/zentf-run --hosts 10.9.1.1,10.9.1.2 --host-index"


@pytest.mark.parametrize(
    ("command", "answers_on"),
    [
        (f"{BIN}/zentf-run --instances 2 --cluster {WORKER}", ["127.0.0.1"]),
        (f"{MPIRUN} {BIN}/zentf-run --cluster {WORKER}", ["127.0.0.1"]),
        (f"ip netns exec other {ACROSS} 1 {WORKER} & {ACROSS} 0 {WORKER}; wait $!", ["10.9.1.1"]),
    ],
    ids=["instances", "mpirun", "hosts"],
)
def test_two_workers_train_one_model_out_of_others_reach(tmp_path, command, answers_on):
    isolated = "unshare", "--net", "--mount", "sh", "-c"
    permitted(*isolated, TWO_HOSTS)
    if "mpirun" in command:
        permitted("mpirun", "--version")
    run(*isolated, TWO_HOSTS + command, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{index}.json").read_text()) for index in (0, 1))
    assert first["weights"] == second["weights"] == pytest.approx([1, -2, 3], abs=0.01)
    assert first["answers on"] == answers_on
