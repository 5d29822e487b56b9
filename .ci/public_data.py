"""Replays public data, untouched, and holds the output to figures that are computed here by other means.

Usage: public_data.py BINARY DATA_FOLDER
"""

import csv
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]
Record = dict[str, Any]

BINARY, DATA = sys.argv[1], Path(sys.argv[2])
MINUTE, DAY = 60, 86400


def replay(topology: str, inputs: Iterable[tuple[str, Path]]) -> list[Record]:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(topology)
        file.flush()
        command = [BINARY, "replay", file.name, *(f"--input={topic}={path}" for topic, path in inputs)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    require(" 0 turned away" in done.stderr, done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def require(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"FAIL {complaint}")


def seconds(text: str) -> int:
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def readings(path: Path) -> list[tuple[int, float]]:
    with path.open() as file:
        return [(seconds(time), float(value)) for time, value in list(csv.reader(file))[1:]]


def by_phase(points: list[tuple[int, float]], phase: int, phases: range, stale_after: int) -> Series:
    """Each phase's last reading, held until it is stale. NaN is null."""
    last = {time // phase: value for time, value in sorted(points, key=lambda point: point[0])}
    values, since = np.full(len(phases), np.nan), -math.inf
    for index, k in enumerate(phases):
        since = k if k in last else since
        values[index] = last[int(since)] if k - since < stale_after // phase else np.nan
    return values


def statistics(x: Series, y: Series, index: int, n: int, phase: int) -> Record:
    window, before, other = (
        x[max(0, index - n + 1) : index + 1],
        x[max(0, index - n) : index],
        y[max(0, index - n + 1) : index + 1],
    )
    times, both = np.flatnonzero(~np.isnan(window)), ~np.isnan(window + other)
    known, before = window[times], before[~np.isnan(before)]
    is_ready = len(before) > 0 and index - n >= np.argmax(~np.isnan(x)) and not np.isnan(x[index])
    is_varied = both.any() and np.ptp(window[both]) > 0 and np.ptp(other[both]) > 0
    return {
        "mean": known.mean() if len(known) else None,
        "deviation": known.std() if len(known) else None,
        "top": known.max() if len(known) else None,
        "slope": np.polyfit(times * phase, known - known[0], 1)[0] * 3600 if len(known) > 1 else None,
        "z": (x[index] - before.mean()) / max(before.std(), 0.01) if is_ready else None,
        "r": np.corrcoef(window[both], other[both])[0, 1] if is_varied else None,
    }


def check_statistics(paths: tuple[Path, Path], columns: tuple[str, str], phase: int, stale_after: int, n: int) -> int:
    source = (
        f'key = []\ntime = "{columns[0]}"\ngrace = "1h"\nstale_after = "{stale_after}s"\nfields.v.path = "{columns[1]}"'
    )
    w = f"{n * phase}s"
    records = replay(
        f"""name = "statistics"\nphase = "{phase}s"
        [sources.x]\ntopic = "x"\n{source}
        [sources.y]\ntopic = "y"\n{source}
        [sinks.out]\ntopic = "out"\nwhen = "true"
        [sinks.out.fields]
        mean = "moving_avg(x.v, {w})"
        deviation = "moving_stddev(x.v, {w})"
        top = "moving_max(x.v, {w})"
        slope = "slope(x.v, {w}) * 3600"
        z = "zscore(x.v, {w}, 0.01)"
        r = "corr(x.v, y.v, {w})"
        p90 = "quantile(x.v, {w}, 0.9)"
        """,
        zip("xy", paths, strict=True),
    )
    points = [readings(path) for path in paths]
    every_time = [time // phase for time, _ in points[0] + points[1]]
    phases = range(min(every_time), max(every_time) + 1)
    x, y = (by_phase(each, phase, phases, stale_after) for each in points)
    record_phases, record_values = (
        np.array([time // phase for time, _ in points[0]]),
        np.array([v for _, v in points[0]]),
    )
    require([seconds(record["time"]) // phase for record in records] == list(phases), f"{paths[0].name}: other phases")
    for index, (k, record) in enumerate(zip(phases, records, strict=True)):
        recent = record_values[(record_phases > k - n) & (record_phases <= k)]
        expected = statistics(x, y, index, n, phase) | {"p90": np.quantile(recent, 0.9) if len(recent) else None}
        for name, value in expected.items():
            got = record[name]
            agrees = (
                got is value if got is None or value is None else math.isclose(got, value, rel_tol=1e-9, abs_tol=1e-9)
            )
            require(agrees, f"{paths[0].name}: {name} at {record['time']} is {got}, not {value}")
    return len(records)


def check_nab_and_oil() -> None:
    files = sorted(DATA.glob("nab/real*/*.csv"))
    require(len(files) == 11, "NAB's files are missing")
    phases = 0
    for path in files:
        partner = next((other for other in files if other.parent == path.parent and other != path), path)
        phases += check_statistics((path, partner), ("timestamp", "value"), 5 * MINUTE, 30 * MINUTE, 24)
    oil = (DATA / "oil-prices/brent-daily.csv", DATA / "oil-prices/wti-daily.csv")
    phases += sum(check_statistics(pair, ("Date", "Price"), DAY, 7 * DAY, 30) for pair in (oil, oil[::-1]))
    print(f"NAB and oil prices: 7 statistics agree with NumPy in {phases} phases")


def score_plant_rules() -> None:
    """The rules of topologies/plant-watch.toml, with a phase of 5 min for its 1 s, and so windows 300 times as long.

    Each file is one sensor of one machine, so `hot` is against its own last week, and the rules are in units of
    that week's deviation. The second variant also takes a fall for a fault.
    """
    labels = json.loads((DATA / "nab/labels/combined_windows.json").read_text())
    for variant, size in (("rises only", "({})"), ("either way", "abs({})")):
        topology = f"""name = "plant"\nphase = "5m"
            [sources.s]\ntopic = "s"\nkey = []\ntime = "timestamp"\nstale_after = "5h"\nfields.value = "number"
            [nodes]
            shaking = "{size.format("zscore(s.value, 50h)")} > 3"
            hot = "{size.format("s.value - moving_avg(s.value, 7d)")} > 1.5 * moving_stddev(s.value, 7d)"
            warming = "{size.format("slope(s.value, 25h)")} * 86400 > 1.5 * moving_stddev(s.value, 7d)"
            [sinks.alerts]\ntopic = "alerts"\nalert = "held(at_least(2, shaking, hot, warming), 150m)"
            """
        totals = np.zeros(3, int)
        for path in sorted(DATA.glob("nab/real*/*.csv")):
            windows = [[seconds(edge) for edge in window] for window in labels[f"{path.parent.name}/{path.name}"]]
            fired = [seconds(r["time"]) for r in replay(topology, [("s", path)]) if r["status"] == "firing"]
            hits = sum(any(start <= time <= end for time in fired) for start, end in windows)
            false = sum(not any(start <= time <= end for start, end in windows) for time in fired)
            totals += (hits, len(windows), false)
            if "machine" in path.name:
                print(f"plant rules, {variant}, on the machine: {hits} of {len(windows)} windows, {false} false alarms")
        print("plant rules, {}, on all files: {} of {} windows, {} false alarms".format(variant, *totals))


ROUTES = """name = "routes"\nphase = "1s"
[sources.routes]
topic = "routes"
key = { origin = "origin", airport = "destination" }
time = "t"
delete_when = "flights == 0"
fields.flights.path = "count"

[nodes]
airports = "count(airport) by ()"
leaving = "sum(routes.flights) by (airport = origin)"
share = "routes.flights / leaving at (airport = origin)"

[nodes.hops]
start = "if(airport == 'ABE', 0, null)"
expr = "least(hops, min(hops at (airport = origin) + 0 * routes.flights) by (airport) + 1)"

[nodes.rank]
start = "if(is_null(airport), 0, 1 / airports)"
expr = '''0.15 / airports + 0.85 * (coalesce(sum(rank at (airport = origin) * share) by (airport), 0)
          + coalesce(sum(if(is_null(leaving), rank, 0)) by (), 0) / airports)'''
precision = 1e-15
max_rounds = 500

[sinks.out]
topic = "out"
when = "true"
fields = ["hops", "rank"]
"""


def check_routes() -> None:
    """The file has no times, so its routes are given phase 0, and one is removed in phase 1."""
    with (DATA / "us-air-routes/flights-airport.csv").open() as file:
        rows = list(csv.DictReader(file))
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_weighted_edges_from((row["origin"], row["destination"], int(row["count"])) for row in rows)
    removal = {"t": 1, "origin": "ABE", "destination": "ATL", "count": 0}
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(record) + "\n" for record in [*(row | {"t": 0} for row in rows), removal])
        file.flush()
        records = replay(ROUTES, [("routes", Path(file.name))])
    all_hops = []
    for phase in (0, 1):
        got = {record["airport"]: record for record in records if seconds(record["time"]) == phase}
        hops, ranks = nx.single_source_shortest_path_length(graph, "ABE"), nx.pagerank(graph, tol=1e-15, max_iter=1000)
        require(
            {name: r["hops"] for name, r in got.items()} == {name: hops.get(name) for name in graph},
            f"hops in phase {phase}",
        )
        require(
            all(math.isclose(got[name]["rank"], ranks[name], rel_tol=1e-9) for name in graph),
            f"PageRank in phase {phase}",
        )
        all_hops.append(hops)
        graph.remove_edges_from([("ABE", "ATL")])
    moved = sum(all_hops[0][name] != all_hops[1][name] for name in all_hops[0])
    require(moved > 0, "the removal changed nothing")
    print(
        f"air routes: hops and PageRank of {len(graph)} airports agree with networkx, also after a removal that moves {moved}"
    )


def check_avro() -> None:
    folder = DATA / "avro" / "data"
    weather = """
        name = "weather"
        phase = "1h"
        sources.s = { topic = "in", key = ["station"], time = "time", grace = "1000d", fields = { temp = "number" } }
        sinks.out = { topic = "out", fields = ["s.temp"] }
    """
    readings = [json.loads(line) for line in (folder / "weather.json").read_text().splitlines()]
    expected = sorted((reading["time"] // 1000, reading["station"], reading["temp"]) for reading in readings)
    files = sorted(folder.glob("weather*.avro"))
    for path in files:
        got = [
            (seconds(record["time"]), record["station"], record["temp"]) for record in replay(weather, [("in", path)])
        ]
        require(got == expected, f"{path.name} gives {got}")
    require(len(files) == 5, "some of Apache Avro's weather files are missing")
    print(f"Apache Avro's weather: {len(files)} container files give the readings of their JSON twin")


if __name__ == "__main__":
    check_nab_and_oil()
    score_plant_rules()
    check_routes()
    check_avro()
