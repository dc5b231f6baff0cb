"""A real Prometheus that scrapes the dashboard, with the alerts and queries of `deploy/`."""

import json
import math
import time
import urllib.parse
import urllib.request

from deployment.containers import STATE
from deployment.images import WORK
from projects import ROOT
from services import Service
from system_programs import need

MONITORING = ROOT / "deploy/monitoring"
# What Grafana puts in place of its variables.
_VARIABLES = {"$__range": "1h", "$__rate_interval": "15m"}


class Prometheus(Service):
    def __init__(self, target):
        settings = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(MONITORING / "alerts.yaml")],
            "scrape_configs": [{"job_name": "cute-aot", "static_configs": [{"targets": [target]}]}],
        }
        (STATE / "prometheus.json").write_text(json.dumps(settings))
        options = f"--config.file={STATE}/prometheus.json", f"--storage.tsdb.path={STATE}/tsdb"
        command = [need("prometheus"), *options, "--web.listen-address=127.0.0.1:9090"]
        super().__init__(WORK / "logs/prometheus.log", command)

    def get(self, path, **parameters):
        url = f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url) as response:
            return json.load(response)["data"]

    def values(self, query):
        """The numbers that a query gives now. A division of zero by zero is not one."""
        found = (float(one["value"][1]) for one in self.get("query", query=query)["result"])
        return [value for value in found if not math.isnan(value)]

    def rules(self):
        return {rule["name"]: rule for one in self.get("rules")["groups"] for rule in one["rules"]}

    def active(self):
        """The alerts whose conditions hold. Most then wait some minutes before they fire."""
        return {name for name, rule in self.rules().items() if rule["state"] != "inactive"}

    def empty_panels(self):
        """The queries of the Grafana dashboard that have no data, by their panels' titles."""
        empty, now = {}, time.time()
        for title, target in grafana_queries():
            query = target["expr"]
            for variable, value in _VARIABLES.items():
                query = query.replace(variable, value)
            if target.get("instant"):
                values = self.values(query)
            else:
                series = self.get("query_range", query=query, start=now - 900, end=now, step=2)
                values = [v for one in series["result"] for _, v in one["values"] if v != "NaN"]
            if not values:
                empty[title] = query
        return empty


def grafana_queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    return [(panel["title"], target) for panel in panels for target in panel.get("targets", ())]
