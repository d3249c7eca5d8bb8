"""Print the Lyapunov exponent of the logistic map x -> r x (1 - x). It is positive where the map is chaotic."""

import math
import sys

STEPS = 40_000
rate, x = float(sys.argv[1]), float(sys.argv[2])
total = 0.0
for _ in range(STEPS):
    x = rate * x * (1 - x)
    total += math.log(abs(rate * (1 - 2 * x)) or 1e-300)
print(f"{total / STEPS:.4f}")
