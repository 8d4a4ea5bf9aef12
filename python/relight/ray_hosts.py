"""Places one keeper a host on an existing Ray cluster, and has Ray replace any that is lost.

The front runs this file as a Ray driver (see src/front/hosts/ray.h). Ray only places and restarts:
each keeper connects straight to the front, and no step passes through Python.
"""

import argparse
import json
import logging
import select
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

FRONT_SOCKET = 3
PLACEMENT_SECONDS = 600


class PlacementError(Exception):
    """The cluster cannot hold the workers. The message says why, for the user."""


class Keeper:
    """The Ray actor on one host. When Ray restarts it, there or elsewhere, it joins again."""

    def keep(self, program: str, invitation: str) -> None:
        """Returns when the front dismisses the host, and raises if the host cannot serve."""
        try:
            subprocess.run([program, "--join"], input=invitation, text=True, check=True)
        except subprocess.CalledProcessError as error:
            if error.returncode < 0:
                raise InterruptedError(f"{program} was killed") from error
            raise


def count_hosts(capacities: Sequence[float], ranks: int, asked: int | None, unit: str) -> int:
    """The fewest hosts that can share the ranks equally, or as many as were asked for."""
    for hosts in [asked] if asked else range(1, ranks + 1):
        if (
            ranks % hosts == 0
            and sum(capacity >= ranks // hosts for capacity in capacities) >= hosts
        ):
            return hosts
    offered = ", ".join(f"{capacity:g}" for capacity in capacities)
    where = f"{asked} hosts" if asked else "its hosts"
    raise PlacementError(
        f"The Ray cluster cannot share {ranks} workers equally among {where}: its nodes have "
        f"{offered} {unit}s, and each worker needs one. Add nodes, or lower the parallel sizes."
    )


def reserve(ray: Any, ranks: int, asked_hosts: int | None, unit: str) -> Any:
    """A placement group with one bundle a host."""
    capacities = [node["Resources"].get(unit, 0) for node in ray.nodes() if node["Alive"]]
    hosts = count_hosts(capacities, ranks, asked_hosts, unit)
    group = ray.util.placement_group([{unit: ranks // hosts}] * hosts, strategy="STRICT_SPREAD")
    if not group.wait(PLACEMENT_SECONDS):
        raise PlacementError(
            f"Ray did not free {ranks} {unit}s within {PLACEMENT_SECONDS} s. "
            "See `ray status` for what holds them."
        )
    return group


def start_keepers(
    ray: Any, group: Any, program: str, address: str, port: int, secret: str
) -> list[Any]:
    """Returns a future for each host, which is done only if the host has given up."""
    actor = ray.remote(max_restarts=-1, max_task_retries=-1)(Keeper)
    return [
        actor.options(
            num_cpus=bundle.get("CPU", 0),
            num_gpus=bundle.get("GPU", 0),
            scheduling_strategy=ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
                group, node_rank
            ),
        )
        .remote()
        .keep.options(retry_exceptions=[InterruptedError])
        .remote(program, f"{address} {port} {node_rank} {secret}")
        for node_rank, bundle in enumerate(group.bundle_specs)
    ]


def connect() -> Any:
    try:
        import ray  # Here, so that its absence is an answer to the front and not a traceback.
    except ImportError as error:
        raise PlacementError(
            f"Ray is not installed for {sys.executable}. Run `pip install ray`, or set "
            "RELIGHT_PYTHON to the interpreter that has it."
        ) from error
    try:
        ray.init(address="auto", logging_level=logging.ERROR)
    except ConnectionError as error:
        raise PlacementError(
            "No Ray cluster is running. Run `ray start --head`, or set RAY_ADDRESS."
        ) from error
    return ray


def drive(front: socket.socket, arguments: argparse.Namespace) -> None:
    ray = connect()
    group = reserve(ray, arguments.ranks, arguments.hosts, "GPU" if arguments.gpus else "CPU")
    address = ray.util.get_node_ip_address()
    front.sendall(json.dumps({"hosts": group.bundle_count, "address": address}).encode() + b"\n")
    invitation = json.loads(front.makefile().readline())
    running = start_keepers(
        ray, group, arguments.keeper, address, invitation["port"], invitation["secret"]
    )
    # The front says nothing more, so its socket is readable once it has shut down.
    while not select.select([front], [], [], 0.5)[0]:
        ended, running = ray.wait(running, timeout=0)
        try:
            ray.get(ended)
        except ray.exceptions.RayError as error:
            sys.exit(f"A host could not run {arguments.keeper}: {str(error).splitlines()[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keeper", required=True, help="relight-keeper, at the same path on every host"
    )
    parser.add_argument("--ranks", required=True, type=int)
    parser.add_argument("--hosts", type=int)
    parser.add_argument("--gpus", action="store_true")
    arguments = parser.parse_args()
    with socket.socket(fileno=FRONT_SOCKET) as front:
        try:
            drive(front, arguments)
        except PlacementError as error:
            front.sendall(json.dumps({"error": str(error)}).encode() + b"\n")


if __name__ == "__main__":
    main()
