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
import time
from collections.abc import Sequence
from typing import Any

FRONT_SOCKET = 3
PLACEMENT_SECONDS = 1800
PROGRESS_SECONDS = 10


class PlacementError(Exception):
    """The workers cannot be placed. The message says why, for the user."""


class PlacementTimeoutError(PlacementError):
    """The same command may succeed later."""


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


def tell(front: socket.socket, **message: object) -> None:
    front.sendall(json.dumps(message).encode() + b"\n")


def count_hosts(capacities: Sequence[float], ranks: int) -> int | None:
    """The fewest of these nodes that can share the ranks equally.

    If they are too few, it is the fewest that are like the largest, which an autoscaler may add.
    None if no node can take a rank, so that nothing is known of their size.
    """
    counts = [hosts for hosts in range(1, ranks + 1) if ranks % hosts == 0]
    able = {hosts: sum(each >= ranks // hosts for each in capacities) for hosts in counts}
    enough = [hosts for hosts in counts if able[hosts] >= hosts]
    return min(enough or [hosts for hosts in counts if able[hosts]], default=None)


def capacities_of(ray: Any, unit: str) -> list[float]:
    return [node["Resources"].get(unit, 0) for node in ray.nodes() if node["Alive"]]


def place(ray: Any, front: socket.socket, unit: str, hosts: int, each: int, strategy: str) -> Any:
    """Submits a placement group, which is what an autoscaler acts on, and waits for it."""
    group = ray.util.placement_group([{unit: each}] * hosts, strategy=strategy)
    wanted = f"{hosts} x {each} {unit}"
    wanted += " on separate nodes" if strategy == "STRICT_SPREAD" and hosts > 1 else ""
    began, line_due = time.monotonic(), 0.0
    while not group.wait(1):
        if select.select([front], [], [], 0)[0]:
            sys.exit()  # The front has gone, and Ray withdraws the group with this driver.
        waited = time.monotonic() - began
        if waited < line_due:
            continue
        line_due += PROGRESS_SECONDS
        offered = ", ".join(f"{capacity:g}" for capacity in capacities_of(ray, unit))
        free = ray.available_resources().get(unit, 0)
        state = f"Its nodes have {offered} {unit}s, of which {free:g} are free."
        if waited >= PLACEMENT_SECONDS:
            raise PlacementTimeoutError(
                f"Ray did not place {wanted} within {PLACEMENT_SECONDS} s. {state} Add nodes, or "
                "lower the parallel sizes; `ray status` says what holds them."
            )
        tell(front, progress=f"Waiting for Ray to place {wanted} ({waited:.0f} s). {state}")
    return group


def reserve(ray: Any, front: socket.socket, ranks: int, asked_hosts: int | None, unit: str) -> Any:
    """A placement group with one bundle a host."""
    while not (hosts := asked_hosts or count_hosts(capacities_of(ray, unit), ranks)):
        # Single units fit whatever nodes an autoscaler has to offer, and so show their size.
        ray.util.remove_placement_group(place(ray, front, unit, ranks, 1, "PACK"))
    return place(ray, front, unit, hosts, ranks // hosts, "STRICT_SPREAD")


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
    group = reserve(
        ray, front, arguments.ranks, arguments.hosts, "GPU" if arguments.gpus else "CPU"
    )
    address = ray.util.get_node_ip_address()
    tell(front, hosts=group.bundle_count, address=address)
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
            tell(front, error=str(error), may_pass=isinstance(error, PlacementTimeoutError))


if __name__ == "__main__":
    main()
