"""Maps tasks over two Ray nodes on this host, and prints the outcomes as JSON. See test_ray.py."""
import json
import os
import signal
import sys
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import agentbox.ray

notes = Path(sys.argv[1])


def task(box, item):
    with (notes / item).open("a") as note:
        print(box.inspect()["machine"]["pid"], file=note)
    box.exec(f"echo {item} >>a.txt")
    attempts = len((notes / item).read_text().split())
    if item == "doomed" or item == "lost" and attempts == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if item == "raises":
        box.read("missing")
    return box.exec("echo $ITEM").stdout.decode().strip()


def describe(outcome):
    return {"value": outcome.value, "patch": outcome.patch.decode(), "node": outcome.node,
            "changes": [each.path for each in outcome.changes],
            "error": outcome.error and getattr(outcome.error, "code", type(outcome.error).__name__)}


node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={
    **node, "include_dashboard": False, "resources": {"first": 1}})
try:
    cluster.add_node(**node, resources={"second": 1})
    cluster.wait_for_nodes(300)
    ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False,
             runtime_env={"working_dir": "."})
    settings = {"image": "busybox", "workspace": ".",
                "settings_for": lambda item: {"env": {"ITEM": item}}}
    items = ["a", "lost", "raises", "doomed", "b"]
    outcomes = dict(zip(items, agentbox.ray.map(task, items, retries=1, **settings)))
    for name in ("first", "second"):
        [outcomes[name]] = agentbox.ray.map(task, [name], ray_options={"resources": {name: 1}},
                                            **settings)
    print(json.dumps({item: describe(outcome) for item, outcome in outcomes.items()}))
finally:
    ray.shutdown()
    cluster.shutdown()
