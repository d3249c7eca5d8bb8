"""Every limit on what users give: size, nesting and count. docs/limits.md states them, and a test holds it to that."""

# Files. A size counts bytes on disk, or characters once unpacked.
MAX_LINE_CHARS = 1_000_000
MAX_LINES = 100_000_000
MAX_LOG_LINES = 50_000_000
MAX_SERIES_LINES = 1_000_000
MAX_COLUMNS = 10_000
MAX_TOML_BYTES = 50_000_000
MAX_JDL_BYTES = 200_000_000
MAX_DOCUMENT_BYTES = 500_000_000
MAX_TAG_BYTES = 10_000_000
MAX_NESTING = 100
MAX_BODY_BYTES = 10_000_000
# Logs and lists shrink 3 to 30 times in gzip. Only mere repetition gets past this ratio, and it may go on for so long.
MAX_EXPANSION = 200
MAX_EXPANDED_BYTES = 64_000_000

# Campaigns and workflows.
MAX_TASKS = 100_000_000
MAX_PRODUCT_LISTS = 100
# Linux passes no argument or variable longer than 128 KiB to a program.
MAX_VALUE_BYTES = 130_000
MAX_FLOW_TASKS = 2_000_000
MAX_DEPENDENCIES = 20_000_000

# Simulations.
MAX_NODES = 1_000_000
MAX_CORES = 100_000_000
MAX_NODE_NAME_CHARS = 255
MAX_LISTED_NODES = 10_000_000
MAX_POWERED_CORES = 2_000_000
MAX_FLOW_NODES = 10_000
MAX_FLOW_CORES = 1_000_000
# Beyond this a float no longer holds a time to the millisecond.
MAX_TIME_S = 1e12
MAX_GENERATED_JOBS = 10_000_000
MAX_STEPS = 100_000_000
MAX_CYCLES = 20_000_000
MAX_RANDOM_FAILURES = 200_000
MAX_RUNS = 100_000
MAX_COMPARED_RUNS = 16

# Validations, whose jobs are real ones on a shared cluster.
MAX_PLAYED_JOBS = 2000
MAX_PLAYED_CORES = 4096
MAX_WORKLOADS = 20
