"""Gather the campaign's results into a table: python3 table.py results.csv"""

import csv
import sys
from collections import defaultdict
from statistics import mean

exponents = defaultdict(list)
with open(sys.argv[1], newline="") as file:
    for row in csv.DictReader(file):
        exponents[row["rate"]].append(float(row["output"]))

print(f"{'rate':>5} {'exponent':>9} {'stable':>22} | chaotic")
for rate, values in exponents.items():
    exponent = mean(values)
    bar = "#" * round(abs(exponent) * 24)
    print(f"{rate:>5} {exponent:>9.3f} {bar if exponent < 0 else '':>22} | {bar if exponent > 0 else ''}".rstrip())
