"""Generated visits to a shop, with a column of each kind and two labels."""

import io

import numpy as np
import pandas as pd
from commands import run

MODELS = ["dlrm", "dcn-v2", "deepfm", "wide-deep", "lr"]
LABELS = ("--label", "click,spent", "--loss", "logistic,squared")
COLUMNS = ("--categorical", "user", "--weighted", "topics")


def visits(rows, seed, users=20):
    draw = np.random.default_rng(seed)
    user, item = draw.integers(users, size=rows), draw.integers(30, size=rows)
    price = np.round(draw.normal(0, 50, rows), 2)
    chance = 0.1 + 0.4 * (user % 2) + 0.2 * (item % 2) + 0.2 * (price < 0)
    return pd.DataFrame(
        {
            "click": (draw.random(rows) < chance).astype(int),
            "user": user - 5,
            "item": [f"é{each}" if each else "" for each in item],
            "price": price,
            "tags": ["|".join(f"t{t}" for t in draw.integers(9, size=n % 4)) for n in item],
            "topics": [f"a{n % 3}:0.5|b{n % 5}:2" for n in user],
            "look": [f"{n / 7:.3f}|{-n / 9:.3f}|0.25" for n in item],
            "spent": 100 + 10 * (user % 3),
        }
    )


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def numbers_in(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2)


def predict(checkpoint, path):
    return numbers_in(run("predict", "--checkpoint", checkpoint, path).stdout)
