"""The steps of the pipeline. The genomes are simulated, so the tree can be checked against species.csv."""

import itertools
import math
import os
import random
import sys
import zlib
from collections import Counter

GENOME_BASES, READ_BASES, COVERAGE, K = 20000, 100, 15, 21
MUTATIONS_PER_BRANCH, READ_ERRORS = 0.01, 0.005


def mutated(bases, rate, chance):
    return "".join("ACGT"[int(4 * chance.random())] if chance.random() < rate else base for base in bases)


def sequence(lineage):
    """Reads, with errors, of the genome that descends from the root by the branches in `lineage`."""
    genome = mutated("A" * GENOME_BASES, 1, random.Random("root"))
    for depth in range(len(lineage)):
        genome = mutated(genome, MUTATIONS_PER_BRANCH, random.Random(lineage[: depth + 1]))
    chance = random.Random("reads of " + lineage)
    for _ in range(GENOME_BASES * COVERAGE // READ_BASES):
        start = int(chance.random() * (GENOME_BASES - READ_BASES))
        yield mutated(genome[start : start + READ_BASES], READ_ERRORS, chance)


def lines(path):
    with open(path) as file:
        return file.read().splitlines()


def count(reads):
    """The k-mers seen three times or more; the others are most likely errors."""
    counts = Counter(read[start : start + K] for read in lines(reads) for start in range(len(read) - K + 1))
    return sorted(kmer for kmer, times in counts.items() if times >= 3)


def sketch(kmers):
    """A tenth of the k-mers, chosen by hash, so that every genome makes the same choice."""
    return [number for number in (zlib.crc32(kmer.encode()) for kmer in lines(kmers)) if number % 10 == 0]


def compare(*paths):
    """The share of bases that differ, from the share of k-mers in common."""
    sketches = {os.path.splitext(os.path.basename(path))[0]: set(lines(path)) for path in paths}
    for one, other in itertools.combinations(sorted(sketches), 2):
        common = 2 * len(sketches[one] & sketches[other]) / (len(sketches[one]) + len(sketches[other]))
        yield f"{one}\t{other}\t{-math.log(common) / K:.5f}"


def tree(distances):
    """Average-linkage clustering, in Newick format."""
    apart = {frozenset(row[:2]): float(row[2]) for row in map(str.split, lines(distances))}
    clades = {name: [name] for name in sorted(set().union(*apart))}

    def distance(pair):
        across = [apart[frozenset(leaves)] for leaves in itertools.product(*map(clades.get, pair))]
        return sum(across) / len(across)

    while len(clades) > 1:
        pair = min(itertools.combinations(clades, 2), key=distance)
        one, other = sorted(pair, key=lambda clade: min(clades[clade]))
        clades[f"({one},{other})"] = clades.pop(one) + clades.pop(other)
    return [clade + ";" for clade in clades]


if __name__ == "__main__":
    step = {it.__name__: it for it in (sequence, count, sketch, compare, tree)}[sys.argv[1]]
    sys.stdout.writelines(f"{line}\n" for line in step(*sys.argv[2:]))
