#!/usr/bin/env python3
"""Heat spreading along a rod, on a grid that is refined and coarsened on the way, so its speed changes by phase.

It knows nothing of fallow: fallow deadline --in 1m --progress-regex 'step (\\d+) of (\\d+)' -- ./heat.py
"""

import sys

CELLS_BY_PHASE = (2000, 6000, 1000, 4000)
STEPS = 1000

sweeps = int(sys.argv[1]) if len(sys.argv) > 1 else 40
rod = [100.0, 0.0]
for step in range(STEPS):
    cells = CELLS_BY_PHASE[step * len(CELLS_BY_PHASE) // STEPS]
    if len(rod) != cells:
        rod = [rod[cell * len(rod) // cells] for cell in range(cells)]
    for _ in range(sweeps):
        rod[1:-1] = [(left + 2 * here + right) / 4 for left, here, right in zip(rod, rod[1:], rod[2:])]  # noqa: B905
    print(f"step {step + 1} of {STEPS}: {rod[cells * 51 // 100]:.4f} degrees")
