"""The graph in csp. Usage: csp_peer.py PERCENT PHASES. Prints the seconds after the first phase, and the alerts.

A graph for each of 100,000 keys would have millions of nodes. So each node holds a NumPy array over all keys, and ticks
with the rows that changed.
"""

import sys
import time
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import count

import csp
import numpy as np
from csp import ts

KEYS = 100_000
START = datetime(2026, 1, 1)


def readings(phase: int, percent: int) -> list[tuple[list[str], np.ndarray]]:
    """By source, as in readings.rs."""
    keys = np.arange(KEYS)
    if phase > 0:
        keys = keys[(keys * 61_803 + phase * 41_421) % KEYS < KEYS // 100 * percent]
    names = [f"d{1_000_000 + key}" for key in keys]
    return [(names, (keys * 7919 + phase * 104_729) * (2 * source + 3) % 1009 % 400 / 4) for source in range(5)]


class Column:
    def __init__(self) -> None:
        self.values = np.full(KEYS, np.nan)
        self.changed = np.zeros(KEYS, dtype=bool)

    def write(self, rows: np.ndarray | slice, values: np.ndarray) -> "Column":
        self.changed.fill(False)
        self.changed[rows] = self.values[rows] != values
        self.values[rows] = values
        return self


@csp.node
def source(records: ts[object], numbers: object) -> ts[object]:
    with csp.state():
        s_column = Column()
    names, values = records
    return s_column.write(np.fromiter(map(numbers.__getitem__, names), np.intp, len(names)), values)


@csp.node
def weighted(inputs: [ts[object]], weights: object, divisor: float, offset: float) -> ts[object]:
    with csp.state():
        s_column = Column()
    dirty = np.logical_or.reduce([column.changed for column in inputs.tickedvalues()])
    rows = slice(None) if np.count_nonzero(dirty) > KEYS // 4 else np.flatnonzero(dirty)
    total = sum(weight * column.values[rows] for weight, column in zip(weights, inputs.validvalues(), strict=True))
    return s_column.write(rows, np.abs(total / divisor - offset))


@csp.node
def alerts(score: ts[object]) -> ts[object]:
    with csp.state():
        s_firing = np.zeros(KEYS, dtype=bool)
    was_firing, s_firing = s_firing, score.values > 200
    return time.perf_counter(), np.count_nonzero(was_firing != s_firing)


@csp.graph
def graph(phases: object) -> ts[object]:
    numbers = defaultdict(count().__next__)
    ticks = [[(START + timedelta(seconds=at), phase[index]) for at, phase in enumerate(phases)] for index in range(5)]
    nodes = [source(csp.curve(object, own), numbers) for own in ticks]
    for layer in range(5):
        weights = [[(layer + node + index) % 5 + 1 for index in range(5)] for node in range(5)]
        nodes = [weighted(nodes, weights[node], 16.0, float(node)) for node in range(5)]
    return alerts(weighted(nodes, [1] * 5, 1.0, 0.0))


def main() -> None:
    percent, length = map(int, sys.argv[1:])
    phases = [readings(phase, percent) for phase in range(length)]
    with csp.memoize(False):
        ticks = [tick for _, tick in csp.run(graph, phases, starttime=START, endtime=timedelta(seconds=length))[0]]
    print(ticks[-1][0] - ticks[0][0], sum(raised for _, raised in ticks))


if __name__ == "__main__":
    main()
