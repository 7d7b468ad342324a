"""Trains on a stream of clicks while a follower answers queries with what has been learned so far.

python examples/online_serving.py

Halfway through, every user's taste changes, and the follower's answers change with it.
"""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import hotrow

USERS = 500
ITEMS = 1000
GENRES = 10
DIM = 16
STEPS = 1200
STEPS_BETWEEN_SAVES = 50


def genre_of(users: np.ndarray, step: int) -> np.ndarray:
    """Returns the genre that each user likes at that step. An item's genre is its last digit."""
    genres: np.ndarray = (users + (step > STEPS // 2)) % GENRES
    return genres


def train(series: Path) -> None:
    random = np.random.default_rng(0)
    with hotrow.connect() as client:
        users, items = (
            client.table(
                name, DIM, optimizer=hotrow.SGD(lr=0.05), initializer=hotrow.Normal(stddev=0.1)
            )
            for name in ("users", "items")
        )
        for step in range(1, STEPS + 1):
            user, item = random.integers(USERS, size=4096), random.integers(ITEMS, size=4096)
            clicks = item % GENRES == genre_of(user, step)
            u, v = users.pull(user), items.pull(item)
            errors = (1 / (1 + np.exp(-(u * v).sum(1))) - clicks)[:, None]
            client.push({users: (user, errors * v), items: (item, errors * u)})
            if step % STEPS_BETWEEN_SAVES == 0:
                # Most of these hold only the rows that have changed.
                client.save(series, step=step, increments=10, keep=12)


def precision_of(reader: hotrow.Client, step: int) -> float:
    """Returns the share of each user's ten best items that are of the genre that they like."""
    users = np.arange(USERS)
    best, _ = reader.open_table("items").top_k(reader.open_table("users").read(users), 10)
    return float(np.mean(best % GENRES == genre_of(users, step)[:, None]))


def main() -> None:
    # In production the follower is `hotrow serve --follow SERIES`, on machines of its own.
    with (
        tempfile.TemporaryDirectory() as series,
        hotrow.local_cluster(2, follow=series) as follower,
        ThreadPoolExecutor() as threads,
    ):
        reader = follower.connect()
        training = threads.submit(train, Path(series))
        deadline = time.monotonic() + 600
        step = 0
        while step != STEPS:
            if training.done():
                training.result()
            if time.monotonic() > deadline:
                raise TimeoutError(f"the follower is still at step {step}")
            served = reader.followed()
            if served and served.step != step:
                step = served.step
                print(json.dumps({"step": step, "precision@10": precision_of(reader, step)}))
            time.sleep(0.01)


if __name__ == "__main__":
    main()
