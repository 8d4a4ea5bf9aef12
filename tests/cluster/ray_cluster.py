"""A Ray cluster of real nodes on loopback, steered by lines on standard input.

It prints its address, and then answers "add" or "remove PID" with a line when it is done. That
removes, without warning, the node on which the process runs.
"""

import sys

import psutil
from ray.cluster_utils import Cluster

MEMORY = {"object_store_memory": 100 << 20}


def node_of(cluster: Cluster, pid: int) -> object:
    ancestors = {process.pid for process in psutil.Process(pid).parents()}
    (node,) = (
        n for n in cluster.worker_nodes if n.all_processes["raylet"][0].process.pid in ancestors
    )
    return node


def main() -> None:
    head = {"num_cpus": 0, "include_dashboard": False, **MEMORY}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    print("answer", cluster.address, flush=True)
    for order, *pid in map(str.split, sys.stdin):
        if order == "add":
            cluster.add_node(num_cpus=1, **MEMORY)
        else:
            cluster.remove_node(node_of(cluster, int(*pid)), allow_graceful=False)
        print("answer done", flush=True)


if __name__ == "__main__":
    main()
