def ray_environment(home):
    """Variables under which a new Ray cluster stays on loopback and asks nothing of the network."""
    # Without this file, the head probes the clouds' metadata services even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
        "RAY_USAGE_STATS_ENABLED": 0,
        # `ray start` would still report that they are off. This is no URL, so nothing is sent.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    }
