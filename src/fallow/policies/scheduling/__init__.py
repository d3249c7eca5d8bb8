"""Schedulers of normal jobs."""

BUILT_IN_SCHEDULERS = {
    "fcfs": "fallow.policies.scheduling.fcfs:Fcfs",
    "easy": "fallow.policies.scheduling.easy:Easy",
    "conservative": "fallow.policies.scheduling.conservative:Conservative",
    "batch": "fallow.policies.scheduling.batches:Batches",
    "slurm": "fallow.policies.scheduling.replanning:Slurm",
    "oar": "fallow.policies.scheduling.replanning:Oar",
    "batsched-easy": "fallow.policies.scheduling.easy:BatschedEasy",
    "batsched-easy-fast": "fallow.policies.scheduling.easy:BatschedEasyFast",
    "batsched-conservative": "fallow.policies.scheduling.conservative:BatschedConservative",
}
