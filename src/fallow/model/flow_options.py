"""The options of a campaign that also apply to a workflow."""

FLOW_OPTIONS = (
    *("name", "memory", "max_memory", "time", "retries", "max_output", "cluster", "fallback", "slots", "priority"),
    *("weight", "max_core_hours", "controller", "controller_parameters", "driver", "env", "setup", "shell"),
)
