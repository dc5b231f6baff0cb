"""The dashboard: pages, a JSON API and Prometheus metrics. It only ever reads."""
