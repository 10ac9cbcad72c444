"""Ray on this machine alone."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def start_ray(cpus: int) -> None:
    """Ray looks for a cloud's metadata service unless the home folder holds a cluster's configuration."""
    home = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ["HOME"] = str(home)
    import ray

    ray.init("local", num_cpus=cpus, include_dashboard=False, _node_ip_address="127.0.0.1")
