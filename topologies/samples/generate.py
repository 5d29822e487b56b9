"""Writes the sample input of every bundled topology, as NAME/TOPIC.EXTENSION beside this file. All of it is made up."""

import csv
import json
import math
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

Record = dict[str, object]
Records = Iterator[tuple[str, Record]]

START = datetime(2026, 1, 5, 8, tzinfo=UTC)
MINUTE, HOUR, DAY = 60, 3600, 86400


def at(seconds: float) -> str:
    return (START + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def dumped(topic: str, offset: int, seconds: int, key: str, payload: Record) -> tuple[str, Record]:
    """As `kcat -J` writes a record, for sources that read its Kafka key or timestamp."""
    ts, text = int(START.timestamp() + seconds) * 1000, json.dumps(payload, separators=(",", ":"))
    return f"{topic}.jsonl", {"topic": topic, "partition": 0, "offset": offset, "ts": ts, "key": key, "payload": text}


def plant_watch(rng: random.Random) -> Records:
    """The bearing of m3 fails after a quarter of an hour."""
    yield dumped("maintenance", 0, 0, "north", {"plant": "north", "active": False})
    for offset, (t, n) in enumerate((t, n) for t in range(0, 25 * MINUTE, 20) for n in range(1, 5)):
        damage = t / MINUTE - 15 if n == 3 and 15 * MINUTE < t < 21 * MINUTE else 0
        rms = round(rng.gauss(1.2 + damage**2 / 4, 0.05), 2)
        yield "vibration.csv", {"ts": at(t), "plant": "north", "machine": f"m{n}", "rms": rms}
        celsius = round(rng.gauss(60 + n + damage * 8, 0.2), 1)
        yield dumped("temperature", offset, t, f"m{n}", {"site": {"id": "north"}, "celsius": celsius})


def outbreak(rng: random.Random) -> Records:
    """Fever spreads in the east from the eighth day, and radiation leaks in the west on the ninth."""
    for t in range(0, 12 * DAY, 6 * HOUR):
        for region in ("east", "west", "south"):
            sick, leaking = region == "east" and 8 * DAY <= t < 10 * DAY, region == "west" and 9 * DAY <= t < 10 * DAY
            cases, dose = rng.randint(2, 3) + 15 * sick, round(rng.uniform(0.1, 0.2) + 3 * leaking, 2)
            yield "clinic-visits.csv", {"ts": at(t), "region": region, "clinic": "c1", "fever_cases": cases}
            yield "radiation.csv", {"ts": at(t), "region": region, "sensor": "r1", "microsieverts": dose}
            if sick or leaking:
                headline = "Hospitals fill as fevers spread" if sick else "Radiation scare: workers in hospital"
                yield "news.jsonl", {"ts": at(t), "region": region, "headline": headline}
            elif rng.random() < 0.1:
                headline = rng.choice(["Cup final sells out", "New hospital wing opens", "Rain due at the weekend"])
                yield "news.jsonl", {"ts": at(t), "region": region, "headline": headline}


def commodity_spread(rng: random.Random) -> Records:
    """One price falls alone for three days."""
    price = 70.0
    for day in (day for day in range(120) if day % 7 < 5):
        price += rng.gauss(0, 0.8)
        for topic, level in (("brent", price + 4), ("wti", price - 12 * (84 <= day < 87))):
            yield f"{topic}.csv", {"Date": at(day * DAY)[:10], "Price": round(rng.gauss(level, 0.2), 2)}


def login_abuse(rng: random.Random) -> Records:
    """The password of u7 is guessed, and one address tries many accounts."""
    attempts = [(t, f"u{t % 9}", f"192.0.2.{t % 9}", rng.random() < 0.9) for t in range(0, 30 * MINUTE, 20)]
    attempts += [(600 + n, "u7", "198.51.100.4", n == 8) for n in range(9)]
    attempts += [(900 + 30 * n, f"u{n}", "203.0.113.66", False) for n in range(6)]
    for t, user, address, ok in sorted(attempts):
        yield "logins.jsonl", {"ts": at(t), "user": user, "address": address, "ok": ok}


def unpaid_orders(rng: random.Random) -> Records:
    """Most are paid within minutes, some late, and some never."""
    payments = []
    for order in range(40):
        t, total = order * 3 * MINUTE, rng.randint(10, 200)
        yield "orders.csv", {"ts": at(t), "order": order, "total": total}
        if order % 13 != 5:
            payments.append((t + (50 if order % 11 == 3 else rng.randint(1, 20)) * MINUTE, order, total))
    for t, order, total in sorted(payments):
        yield "payments.csv", {"ts": at(t), "order": order, "amount": total}


def slo_burn(rng: random.Random) -> Records:
    """The api fails one request in five for a quarter of an hour, and its second instance restarts."""
    yield "objectives.jsonl", {"ts": at(0), "service": "api", "target": 0.999}
    counters = {("api", 1): (0, 0), ("api", 2): (0, 0), ("search", 1): (0, 0)}
    for minute in range(100):
        for (service, instance), (requests, errors) in counters.items():
            if (instance, minute) == (2, 30):
                requests, errors = 0, 0
            errors += 120 if service == "api" and 60 <= minute < 75 else int(rng.random() < 0.3)
            requests += rng.randint(550, 650)
            counters[service, instance] = (requests, errors)
            row: Record = {"ts": at(minute * MINUTE), "service": service, "instance": instance}
            yield "request-counters.csv", row | {"requests": requests, "errors": errors}


def vital_signs(rng: random.Random) -> Records:
    """p2 gets worse from the fortieth minute, and the monitor of p3 comes loose for a while."""
    for n in (1, 2, 3):
        yield "beds.jsonl", {"ts": at(0), "patient": f"p{n}", "ward": "AB"[n // 2]}
    for minute, n in ((m, n) for m in range(90) for n in (1, 2, 3) if not (n == 3 and 20 < m < 32)):
        decline = min(max(minute - 40, 0) / 30, 1) if n == 2 else 0
        signs = {"pulse": (72, 55, 2), "oxygen": (97, -9, 0.5), "breaths": (15, 13, 0.7)}
        values = {
            name: round(rng.gauss(usual + decline * change, noise)) for name, (usual, change, noise) in signs.items()
        }
        yield "monitors.csv", {"ts": at(minute * MINUTE), "patient": f"p{n}", **values, "discharged": ""}


def service_risk(rng: random.Random) -> Records:
    """The database has five bad minutes."""
    calls = [
        ("web", "cart", 0.9),
        ("web", "search", 0.4),
        ("cart", "db", 1),
        ("search", "db", 0.3),
        ("mail", "web", 0.2),
    ]
    for caller, service, weight in calls:
        yield "service-calls.csv", {"ts": at(0), "caller": caller, "service": service, "weight": weight}
    for t in range(0, 15 * MINUTE, 30):
        for service in ("web", "cart", "search", "db"):
            trouble = math.sin((t / MINUTE - 5) / 5 * math.pi) if service == "db" and 5 < t / MINUTE < 10 else 0
            yield (
                "service-health.csv",
                {"ts": at(t), "service": service, "risk": round(0.85 * trouble + rng.random() / 10, 2)},
            )


def deadlock(_: random.Random) -> Records:
    """t1, t2 and t3 close a cycle that t4 waits behind, until t3 gives up."""
    for t, txn, holder, waiting in [
        (0, 1, 2, True),
        (1, 2, 3, True),
        (2, 4, 1, True),
        (3, 3, 1, True),
        (6, 3, 1, False),
    ]:
        yield "lock-waits.jsonl", {"ts": at(t), "txn": f"t{txn}", "holder": f"t{holder}", "waiting": waiting}


def diamond(rng: random.Random) -> Records:
    """The books balance in every record but one."""
    total = 0
    for t in range(20):
        total += rng.randint(1, 50)
        yield "ledger.csv", {"ts": at(t), "account": "a1", "debits": -total, "credits": total - 7 * (t == 12)}


def paper(_: random.Random) -> Records:
    yield "events.jsonl", {"ts": at(0), "x": 1}


def card_fraud(rng: random.Random) -> Records:
    """c1 is used in Rome a minute after Oslo, c2 is tried with a small charge, and c3 goes over its limit."""
    oslo, rome = (59.91, 10.75), (41.9, 12.5)
    for card in range(1, 6):
        yield "limits.csv", {"ts": at(-DAY), "card": f"c{card}", "most": 300 if card == 3 else 2000}
    payments = [(n * MINUTE, f"c{n % 5 + 1}", float(rng.randint(5, 90)), oslo) for n in range(40)]
    payments += [(16 * MINUTE, "c1", 240, rome), (22 * MINUTE, "c2", 0.5, oslo), (23 * MINUTE, "c2", 1400, oslo)]
    payments += [(30 * MINUTE, "c3", 500, oslo), (30 * MINUTE, "c3", 5, oslo)]
    for t, name, amount, (lat, lon) in sorted(payments, key=lambda payment: payment[0]):
        yield "payments.csv", {"ts": at(t), "card": name, "amount": amount, "lat": lat, "lon": lon}


def account_takeover(rng: random.Random) -> Records:
    """Everyone logs in and pays rent each day. The password of u2 is reset on the fourth, and its money leaves."""
    for day in range(5):
        for n in range(4):
            t, user = day * DAY + n * HOUR, f"u{n}"
            yield "auth-events.jsonl", {"ts": at(t), "user": user, "kind": "login", "country": "NO"}
            yield (
                "transfers.jsonl",
                {"ts": at(t + MINUTE), "from": user, "to": "landlord", "amount": rng.randint(20, 40)},
            )
        if day == 3:
            t = day * DAY + 9 * HOUR
            yield "auth-events.jsonl", {"ts": at(t), "user": "u2", "kind": "reset"}
            yield "auth-events.jsonl", {"ts": at(t + 40), "user": "u2", "kind": "login", "country": "BR"}
            yield "transfers.jsonl", {"ts": at(t + 95), "from": "u2", "to": "x9", "amount": 4000}


def ssh_attacks(rng: random.Random) -> Records:
    """One address guesses for a minute, and gets in."""
    lines = [(t, "Accepted publickey for deploy from 10.0.0.7") for t in range(0, 20 * MINUTE, 90)]
    users = ["root", "invalid user admin", "invalid user test"]
    lines += [(300 + 2 * n, f"Failed password for {rng.choice(users)} from 203.0.113.9") for n in range(30)]
    lines += [(362, "Accepted password for root from 203.0.113.9"), (500, "Failed password for pat from 192.0.2.4")]
    for t, line in sorted(lines):
        yield "syslog.jsonl", {"ts": at(t), "message": f"{line} port {rng.randint(30000, 60000)} ssh2"}


def enrichment(rng: random.Random) -> Records:
    """A price rises at noon, and one customer is unknown."""
    for n, country in enumerate(["NO", "SE", "DK"]):
        yield "customers.csv", {"ts": at(-DAY), "customer": f"k{n}", "country": country}
    for t, product, price in [(-DAY, "p0", 10), (-DAY, "p1", 25), (4 * HOUR, "p0", 12)]:
        yield "products.csv", {"ts": at(t), "product": product, "price": price}
    shipments = []
    for order in range(16):
        t, customer, product = order * 30 * MINUTE, f"k{order % 4}", f"p{rng.randint(0, 1)}"
        yield "orders.csv", {"ts": at(t), "order": order, "customer": customer, "product": product, "quantity": 2}
        shipments.append((t + rng.randint(1, 30) * HOUR, order))
    for t, order in sorted(shipments):
        yield "shipments.csv", {"ts": at(t), "order": order, "carrier": rng.choice(["post", "van"])}


def sessions(rng: random.Random) -> Records:
    """Six people come and go for three hours."""
    pages = ["/home", "/home", "/prices", "/docs", "/blog"]
    visits = [(rng.randint(0, 3 * HOUR), f"u{n % 6}") for n in range(12)]
    for t, user in sorted((t + 40 * click, user) for t, user in visits for click in range(rng.randint(1, 6))):
        yield "clicks.csv", {"ts": at(t), "user": user, "page": rng.choice(pages)}


def write(story: Callable[[random.Random], Records]) -> None:
    folder = Path(__file__).parent / story.__name__.replace("_", "-")
    folder.mkdir(exist_ok=True)
    files: dict[str, list[Record]] = {}
    for name, record in story(random.Random(1)):
        files.setdefault(name, []).append(record)
    for name, records in files.items():
        with (folder / name).open("w") as file:
            if name.endswith(".csv"):
                writer = csv.DictWriter(file, list(records[0]), lineterminator="\n")
                writer.writeheader()
                writer.writerows(records)
            else:
                file.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


STORIES = (
    plant_watch,
    outbreak,
    commodity_spread,
    login_abuse,
    unpaid_orders,
    slo_burn,
    vital_signs,
    service_risk,
    deadlock,
    diamond,
    paper,
    card_fraud,
    account_takeover,
    ssh_attacks,
    enrichment,
    sessions,
)

if __name__ == "__main__":
    for each in STORIES:
        write(each)
