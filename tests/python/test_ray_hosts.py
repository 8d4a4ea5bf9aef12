import pytest

from relight.ray_hosts import count_hosts


@pytest.mark.parametrize(
    ("capacities", "ranks", "hosts"),
    [
        ([0, 8, 8], 8, 1),
        ([0, 8, 2, 2, 2, 2, 2, 2, 2], 16, 8),  # What is there beats what might be added.
        ([0, 8], 16, 2),
        ([0, 6], 8, 2),
        ([0, 0.5], 2, None),
    ],
)
def test_hosts_are_the_fewest_that_exist_or_could_be_added(capacities, ranks, hosts):
    assert count_hosts(capacities, ranks) == hosts
