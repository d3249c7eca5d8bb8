"""The dashboard, the REST API and the metrics: a thin layer over `fallow.api`."""
